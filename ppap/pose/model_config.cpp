#include "ppap/pose/model_config.h"

#include <algorithm>
#include <cmath>

#include "tensor/error.h"

namespace ppap::pose {

int ModelConfig::stages(const ClipConfig& towers) const {
  if (head_stages > 0) return head_stages;
  return std::max(1L, std::lround(std::log2(towers.image.stride() / 4.0)));
}

CropConfig ModelConfig::crop(const ClipConfig& towers) const {
  return {.size = image_size,
          .heatmap_size = image_size / towers.image.stride() << stages(towers),
          .padding = padding,
          .coding = coding,
          .sigma = target_sigma};
}

void ModelConfig::bind(Settings& settings) {
  settings.bind("method", method, {"ppap", "clamp", "plain"});
  settings.bind("fusion", fusion, {"ensemble", "heuristic", "attention"});
  settings.bind("image_size", image_size).range(8, 2048);
  settings.bind("blocks", blocks).range(0);
  settings.bind("padding", padding).range(0.5, 10);
  settings.bind("coding", coding, {"plain", "dark", "udp"});
  settings.bind("target_sigma", target_sigma).range(0.5, 16);
  settings.bind("flip_test", flip_test);
  settings.bind("sample_at_test", sample_at_test);
  settings.bind("head_width", head_width).range(1, 4096);
  settings.bind("head_stages", head_stages).range(0, 5);
  settings.bind("upsampler_width", upsampler_width).range(0, 4096);
  settings.bind("templates", templates).range(1, 64);
  settings.bind("samples", samples).range(1, 64);
  settings.bind("context_length", context_length).range(1, 256);
  settings.bind("gkp", gkp);
  settings.bind("prompt_heads", prompt_heads).range(1, 256);
  settings.bind("mean_residual", mean_residual);
  settings.bind("initial_log_variance", initial_log_variance).range(-10, 10);
  settings.bind("decoder_width", decoder_width).range(decoder_heads, 4096);
}

void ModelConfig::check(const ClipConfig& towers, const std::string& source) const {
  towers.check(source);
  const int stride = towers.image.stride();
  const int below = std::max(2, image_size / stride) * stride;
  require_input(image_size == below,
                "{}: image_size {} must be two or more whole cells of the image tower, which are "
                "{} pixels wide; use {} or {}",
                source, image_size, stride, below, below + stride);
  require_input(crop(towers).heatmap_size <= image_size,
                "{}: {} head stages make heatmaps larger than the picture; lower head_stages",
                source, stages(towers));
  require_input(blocks == 0 || towers.image.is_vit(),
                "{}: blocks is for ViTs, and this image tower is a ResNet; set it to 0", source);
  require_input(blocks <= towers.image.depth, "{}: blocks is {}, but the image tower has only {}",
                source, blocks, towers.image.depth);
  require_input(method != Method::ppap || samples % templates == 0,
                "{}: samples ({}) must be a multiple of templates ({})", source, samples,
                templates);
  require_input(!has_prompts() || towers.embedding % prompt_heads == 0,
                "{}: prompt_heads ({}) must divide the towers' embedding width ({})", source,
                prompt_heads, towers.embedding);
  require_input(decoder_width % decoder_heads == 0,
                "{}: decoder_width ({}) must be a multiple of {}", source, decoder_width,
                decoder_heads);
}

}  // namespace ppap::pose
