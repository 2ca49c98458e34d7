// What is known about a set of keypoints, and how the rest is inferred from their names.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "data/geometry.h"

namespace ppap {

constexpr int kMaxKeypoints = 512;
constexpr double kDefaultSigma = 0.05;

using IndexPair = std::array<int, 2>;

struct Skeleton {
  std::vector<std::string> names;
  std::vector<std::string> prompts;  // each name as words: "L_F_Paw" is "left front paw"
  std::vector<IndexPair> flip_pairs;
  /// False when the names leave the sides in doubt. Then neither training nor the flip test may
  /// mirror a picture.
  bool mirror = false;
  std::vector<int> upper_body;  // for half-body crops; the other points are the lower body
  std::vector<IndexPair> edges;
  std::vector<double> sigmas;  // for OKS
  bool sigmas_known = false;   // false: all are kDefaultSigma

  int size() const { return static_cast<int>(names.size()); }
  /// The index of `name`, whatever its letter case and separators, or -1.
  int find(std::string_view name) const;
  /// Element k is the keypoint that k becomes in a mirror.
  std::vector<int> flip_order() const;
  /// Throws InputError unless names are distinct, lists are whole and indices are in range.
  void validate() const;
  bool operator==(const Skeleton&) const = default;
};

/// The published skeleton if the names are AP-10K's, Animal Kingdom's or COCO's. Otherwise
/// prompts, flip pairs and the upper body are inferred.
Skeleton skeleton_from_names(const std::vector<std::string>& names);

/// For the model file. Reading throws InputError unless the skeleton is whole and consistent.
std::string skeleton_to_json(const Skeleton& skeleton);
Skeleton skeleton_from_json(std::string_view json);

}  // namespace ppap
