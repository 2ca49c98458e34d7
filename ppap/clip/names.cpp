#include "ppap/clip/names.h"

#include <algorithm>
#include <set>

namespace ppap {
namespace {

using Renaming = std::pair<const char*, const char*>;  // OpenAI's name, then transformers'

constexpr Renaming single_tensors[] = {
    {"visual.conv1.weight", "vision_model.embeddings.patch_embedding.weight"},
    {"visual.class_embedding", "vision_model.embeddings.class_embedding"},
    {"visual.positional_embedding", "vision_model.embeddings.position_embedding.weight"},
    {"token_embedding.weight", "text_model.embeddings.token_embedding.weight"},
    {"positional_embedding", "text_model.embeddings.position_embedding.weight"},
    {"logit_scale", "logit_scale"}};
constexpr Renaming transposed_tensors[] = {{"visual.proj", "visual_projection.weight"},
                                           {"text_projection", "text_projection.weight"}};
// These have a weight and a bias.
constexpr Renaming single_layers[] = {{"visual.ln_pre.", "vision_model.pre_layrnorm."},
                                      {"visual.ln_post.", "vision_model.post_layernorm."},
                                      {"ln_final.", "text_model.final_layer_norm."}};
constexpr Renaming block_layers[] = {{"ln_1.", "layer_norm1."},
                                     {"attn.out_proj.", "self_attn.out_proj."},
                                     {"ln_2.", "layer_norm2."},
                                     {"mlp.c_fc.", "mlp.fc1."},
                                     {"mlp.c_proj.", "mlp.fc2."}};
constexpr Renaming stacks[] = {{"visual.transformer.resblocks.", "vision_model.encoder.layers."},
                               {"transformer.resblocks.", "text_model.encoder.layers."}};

const Tensor& find(const Source& source, const std::string& name, int rank = -1) {
  const auto found = source.tensors.find(name);
  require_input(found != source.tensors.end(), "{}: has no {}, so it is not a whole CLIP model",
                source.name, name);
  require_input(rank < 0 || found->second.rank() == rank, "{}: {} is {}, but must have {} axes",
                source.name, name, found->second.shape(), rank);
  return found->second;
}

/// One more than the highest number that follows `prefix` in a name.
int count_numbered(const TensorMap& tensors, const std::string& prefix) {
  int64_t count = 0;
  for (auto at = tensors.lower_bound(prefix); at != tensors.end(); ++at) {
    if (!at->first.starts_with(prefix)) break;
    const int64_t number = std::strtoll(at->first.c_str() + prefix.size(), nullptr, 10);
    count = std::max(count, std::min<int64_t>(number, 1000) + 1);
  }
  return count;
}

void rename_from_transformers(Source& source) {
  TensorMap renamed;
  const auto take = [&](const std::string& name, int rank = -1) {
    Tensor tensor = find(source, name, rank);
    source.tensors.erase(name);
    return tensor;
  };
  for (const auto& [ours, theirs] : single_tensors) renamed[ours] = take(theirs);
  for (const auto& [ours, theirs] : transposed_tensors) renamed[ours] = transpose(take(theirs, 2));
  for (const std::string part : {"weight", "bias"}) {
    for (const auto& [ours, theirs] : single_layers) renamed[ours + part] = take(theirs + part);
    for (const auto& [our_stack, their_stack] : stacks) {
      const int depth = count_numbered(source.tensors, their_stack);
      for (int n = 0; n < depth; ++n) {
        const auto in = [&](const char* stack, const char* layer) {
          return fmt::format("{}{}.{}{}", stack, n, layer, part);
        };
        for (const auto& [ours, theirs] : block_layers) {
          renamed[in(our_stack, ours)] = take(in(their_stack, theirs));
        }
        std::vector<Tensor> qkv;
        for (const char* layer : {"self_attn.q_proj.", "self_attn.k_proj.", "self_attn.v_proj."}) {
          const std::string name = in(their_stack, layer);
          const Tensor& rows = qkv.emplace_back(take(name, part == "weight" ? 2 : 1));
          require_input(rows.shape() == qkv[0].shape() && rows.dtype() == qkv[0].dtype(),
                        "{}: {} is {}, but its q_proj is {}", source.name, name, rows.describe(),
                        qkv[0].describe());
        }
        renamed[in(our_stack, "attn.in_proj_")] = concat(qkv, 0);
      }
    }
  }
  source.tensors.merge(renamed);
  source.name += " (read under OpenAI's names)";
}

/// The name with each run of digits written as #.
std::string pattern_of(const std::string& name) {
  std::string pattern;
  for (const char letter : name) {
    const bool is_digit = letter >= '0' && letter <= '9';
    if (!is_digit || !pattern.ends_with('#')) pattern += is_digit ? '#' : letter;
  }
  return pattern;
}

std::set<std::string> known_patterns() {
  std::set<std::string> known{"visual.layer#.#.conv#.weight",
                              "visual.attnpool.positional_embedding"};
  const auto add_layer = [&](const std::string& layer) {
    for (const char* part : {"weight", "bias"}) known.insert(pattern_of(layer + part));
  };
  for (const auto& names : single_tensors) known.insert(pattern_of(names.first));
  for (const auto& names : transposed_tensors) known.insert(names.first);
  for (const auto& names : single_layers) add_layer(names.first);
  for (const auto& stack : stacks) {
    const std::string block = stack.first + std::string("#.");
    add_layer(block + "attn.in_proj_");
    for (const auto& names : block_layers) add_layer(block + names.first);
  }
  for (const char* layer : {"q", "k", "v", "c"}) {
    add_layer(fmt::format("visual.attnpool.{}_proj.", layer));
  }
  for (const std::string norm :
       {"visual.bn#.", "visual.layer#.#.bn#.", "visual.layer#.#.downsample.#."}) {
    add_layer(norm);
    known.insert({norm + "running_mean", norm + "running_var"});
  }
  return known;
}

int usual_heads(int width) { return width % 64 == 0 ? width / 64 : 1; }

bool is_bookkeeping(const std::string& name) {
  const std::string last = name.substr(name.rfind('.') + 1);
  return last == "input_resolution" || last == "context_length" || last == "vocab_size" ||
         last == "position_ids" || last == "num_batches_tracked" || last == "attn_mask";
}

}  // namespace

bool has_transformers_names(const TensorMap& tensors) {
  return std::ranges::any_of(
      tensors, [](const auto& entry) { return is_under(entry.first, "vision_model"); });
}

Source under_openai_names(Source stored) {
  if (has_transformers_names(stored.tensors)) rename_from_transformers(stored);
  const std::set<std::string> known = known_patterns();
  Source weights{.name = stored.name};
  for (const auto& [stored_name, tensor] : stored.tensors) {
    const std::string name = stored_name.substr(stored_name.starts_with("text.") ? 5 : 0);
    if (is_bookkeeping(name)) continue;
    require_input(known.contains(pattern_of(name)),
                  "{}: has {:.200}, which is no part of CLIP's ViT, ResNet or text tower, so it is "
                  "another kind of model",
                  stored.name, stored_name);
    require_input(tensor.size() > 0 && (is_real(tensor.dtype()) || tensor.dtype() == DType::f16),
                  "{}: {} is {}, but must hold floating-point numbers", stored.name, stored_name,
                  tensor.describe());
    weights.tensors[name] =
        name == "logit_scale" && tensor.size() == 1 ? reshape(tensor, {}) : tensor;
  }
  return weights;
}

ClipConfig config_from_shapes(const Source& weights) {
  // Capped, so that nothing overflows before the configuration is checked.
  const auto size_of = [&](const std::string& name, int rank, int axis) {
    return static_cast<int>(std::min<int64_t>(find(weights, name, rank).size(axis), 1 << 20));
  };
  const TensorMap& tensors = weights.tensors;
  ClipConfig config;
  ClipConfig::Image& image = config.image;
  const int stages = std::min(count_numbered(tensors, "visual.layer") - 1, 6);
  if (stages > 0) {
    image.kind = ClipConfig::Image::Kind::resnet;
    image.width = size_of("visual.conv3.weight", 4, 0);
    for (int stage = 1; stage <= stages; ++stage) {
      image.stages.push_back(count_numbered(tensors, fmt::format("visual.layer{}.", stage)));
    }
  } else {
    image.width = size_of("visual.conv1.weight", 4, 0);
    image.patch = size_of("visual.conv1.weight", 4, 2);
    image.depth = count_numbered(tensors, stacks[0].first);
  }
  image.heads = usual_heads(image.channels());
  const std::string positions =
      image.is_vit() ? "visual.positional_embedding" : "visual.attnpool.positional_embedding";
  const int cells = size_of(positions, 2, 0) - 1, grid = std::lround(std::sqrt(cells));
  require_input(grid * grid == cells, "{}: {} has {} rows, which is not one more than a square",
                weights.name, positions, cells + 1);
  image.size = grid * image.stride();

  config.text.width = size_of("ln_final.weight", 1, 0);
  config.text.heads = usual_heads(config.text.width);
  config.text.depth = count_numbered(tensors, stacks[1].first);
  config.text.context = size_of("positional_embedding", 2, 0);
  config.embedding = size_of("text_projection", 2, 1);
  return config;
}

}  // namespace ppap
