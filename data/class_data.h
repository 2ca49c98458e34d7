// Pictures with class labels, and the sampling that the prompt classifiers' protocols use.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "data/findings.h"
#include "tensor/file.h"

namespace ppap {

struct LabelledImage {
  fs::path path;
  int label = 0;
  bool operator==(const LabelledImage&) const = default;
};

struct ClassData {
  std::string name;  // "Caltech101", "ImageNetV2" and so on if it is known, or the folder's name
  std::string manual_template = "a photo of a {}.";
  std::vector<std::string> classes;  // by label, with spaces for underscores
  std::vector<LabelledImage> train, val, test;
  Findings findings;
};

/// Reads CoOp's layouts (split_zhou_*.json, FGVCAircraft, ImageNet and its variants), or a folder
/// for each class, directly or under train/, val/ and test/. Without a test split, a fixed part of
/// each class is held out. ImageNet's variants have only a test split.
ClassData read_class_data(const fs::path& path);

/// Keeps `shots` training pictures of each class and min(shots, 4) validation pictures. A class
/// that has fewer keeps them all, with a warning.
ClassData few_shot(ClassData data, int shots, uint64_t seed);

/// The first ceil(C / 2) classes, and the rest. Labels start at 0 in both.
ClassData base_classes(const ClassData& data);
ClassData new_classes(const ClassData& data);

/// Decodes each picture, and throws an InputError that lists all the missing and damaged ones.
void check_pictures(const std::vector<LabelledImage>& pictures);

}  // namespace ppap
