// The sizes of a CLIP model.
#pragma once

#include <string>
#include <vector>

#include "ppap/common/settings.h"
#include "tensor/math.h"

namespace ppap {

/// Of RGB values from 0 to 1. The default is OpenAI's.
struct Normalisation {
  std::vector<double> mean{0.48145466, 0.4578275, 0.40821073};
  std::vector<double> deviation{0.26862954, 0.26130258, 0.27577711};
  bool operator==(const Normalisation&) const = default;
};

/// The default is ViT-B/16.
struct ClipConfig {
  struct Image {
    enum class Kind : uint8_t { vit, resnet } kind = Kind::vit;
    int size = 224;               // of the pictures it was trained on
    int width = 768, heads = 12;  // a ResNet's heads are those of its attention pool
    int patch = 16, depth = 12;   // ViT only
    std::vector<int> stages;      // ResNet only: the bottlenecks in each

    bool is_vit() const { return kind == Kind::vit; }
    /// Pixels for each cell of the feature map.
    int stride() const { return is_vit() ? patch : 2 << stages.size(); }
    /// Of the feature map.
    int channels() const { return is_vit() ? width : width * stride(); }
    bool operator==(const Image&) const = default;
  } image;

  struct Text {
    int width = 512, heads = 8, depth = 12, context = 77;
    bool operator==(const Text&) const = default;
  } text;

  int embedding = 512;  // E, the width that the towers share
  enum class Activation : uint8_t { quick_gelu, gelu } activation = Activation::quick_gelu;
  Normalisation normalisation;

  math::Function activation_function() const;
  /// Throws an InputError that names `source` if the sizes do not fit together.
  void check(const std::string& source) const;
  bool operator==(const ClipConfig&) const = default;

  /// Binds `prefix` + image.{kind,size,width,heads,patch,depth,stages,mean,deviation},
  /// text.{width,heads,depth,context}, embedding and activation.
  void bind(Settings& settings, const std::string& prefix = "");
  /// For a model file's metadata.
  std::string yaml() const;
  static ClipConfig from_yaml(const std::string& yaml, const std::string& source);

  /// "ViT-B/16", "ViT-B/32", "ViT-L/14" or "RN50".
  static ClipConfig named(const std::string& name);
};

}  // namespace ppap
