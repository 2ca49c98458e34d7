// Finds a CLIP model's files, and reads what they say about it.
#include "ppap/clip/clip.h"

#include <algorithm>
#include <optional>

#include "ppap/clip/checkpoint.h"
#include "ppap/clip/hub.h"
#include "ppap/clip/names.h"
#include "ppap/common/json.h"
#include "ppap/common/progress.h"

namespace ppap {
namespace {

/// In order of preference: safetensors is read in place, and open_clip's names need no copying.
const std::vector<std::string> weight_files = {
    "open_clip_model.safetensors", "model.safetensors", "model.safetensors.index.json",
    "open_clip_pytorch_model.bin", "pytorch_model.bin", "pytorch_model.bin.index.json"};

/// The files that `--clip NAME` stands for: those of a folder, beside a file, or of a hub model.
class ModelFiles {
 public:
  explicit ModelFiles(const std::string& name) : id_(name) {
    const fs::path path = name;
    if (fs::exists(path)) {
      id_ = fs::absolute(path).lexically_normal();
      folder_ = fs::is_directory(path) ? path : path.parent_path();
      if (!fs::is_directory(path)) given_ = path;
      return;
    }
    bool is_id = is_hub_id(name);
    for (const char* ending : {".safetensors", ".bin", ".pt", ".pth", ".json"}) {
      is_id = is_id && !name.ends_with(ending);
    }
    require_input(is_id, "{}: is not a file, a folder, or a Hugging Face id such as {}", name,
                  default_clip);
    hub_.emplace(name);
  }

  const std::string& id() const { return id_; }
  bool is_on_hub() const { return hub_.has_value(); }

  /// Empty if there is none.
  fs::path find(const std::string& file) {
    if (hub_) return hub_->fetch(file);
    return fs::exists(folder_ / file) ? folder_ / file : "";
  }

  /// The first of `files` that there is. One in the cache goes before any that needs the network.
  fs::path need(const std::vector<std::string>& files) {
    for (const std::string& file : files) {
      if (hub_ && !hub_->cached(file).empty()) return hub_->cached(file);
    }
    for (const std::string& file : files) {
      if (fs::path path = find(file); !path.empty()) return path;
    }
    require_input(!hub_ || !hub_->offline(),
                  "{}: its {} is not in the Hugging Face cache; unset HF_HUB_OFFLINE to fetch it",
                  id_, files[0]);
    reject("{}: has no {}; check the name", id_, join(files, " or "));
  }

  fs::path weights() {
    if (!given_.empty()) return given_;
    fs::path path = need(weight_files);
    if (path.extension() == ".json") {
      for (const std::string& shard : shard_names(path)) need({shard});
    }
    return path;
  }

  /// Null if there is none.
  Json json(const std::string& file) {
    const fs::path path = find(file);
    return path.empty() ? Json() : Json::read(path);
  }

  Tokenizer tokenizer(fs::path vocabulary) {
    if (vocabulary.empty()) vocabulary = find("merges.txt");
    if (vocabulary.empty() && !hub_) vocabulary = find("bpe_simple_vocab_16e6.txt.gz");
    if (vocabulary.empty()) vocabulary = HubModel(default_clip).fetch("merges.txt");
    require_input(!vocabulary.empty(),
                  "{}: has no vocabulary, and none is cached; put CLIP's merges.txt beside it, or "
                  "unset HF_HUB_OFFLINE",
                  id_);
    return Tokenizer::load(vocabulary);
  }

 private:
  std::string id_;
  fs::path folder_, given_;
  std::optional<HubModel> hub_;
};

/// Clamped, so that the range check sees any value that is out of range.
int size_in(const Json& value, int otherwise) {
  return std::clamp<int64_t>(value.integer(otherwise), 0, 1 << 20);
}

void read_numbers(const Json& list, std::vector<double>& values) {
  if (list.is_null()) return;
  values.clear();
  for (const Json& item : list.items()) values.push_back(item.number(-1));
}

/// For options that change the arithmetic but no weight's name or shape.
void require_usual(const Json& table, const char* key, const Json& usual, const std::string& id) {
  require_input(table[key].is_null() || table[key].dump() == usual.dump(),
                "{}: its configuration has {}: {}, and only {} is supported", id, key,
                table[key].dump(), usual.dump());
}

/// Absent keys have open_clip's defaults.
void read_open_clip_config(const Json& file, const std::string& id, ClipConfig& config) {
  const Json &model = file["model_cfg"], &image = model["vision_cfg"], &text = model["text_cfg"];
  if (!model["quick_gelu"].boolean(false)) config.activation = ClipConfig::Activation::gelu;
  config.image.heads = config.image.channels() / std::max(size_in(image["head_width"], 64), 1);
  config.image.depth = std::max(config.image.depth, size_in(image["layers"], 0));
  config.text.heads = size_in(text["heads"], 8);
  config.text.depth = std::max(config.text.depth, size_in(text["layers"], 0));
  require_usual(image, "pool_type", "tok", id);
  require_usual(text, "pool_type", "argmax", id);
  require_usual(text, "no_causal_mask", 0, id);
  read_numbers(file["preprocess_cfg"]["mean"], config.normalisation.mean);
  read_numbers(file["preprocess_cfg"]["std"], config.normalisation.deviation);
}

/// Absent keys have transformers' defaults.
void read_transformers_config(const Json& file, const Json& preprocessor, const std::string& id,
                              ClipConfig& config) {
  const Json &image = file["vision_config"], &text = file["text_config"];
  const std::string activation = image["hidden_act"].text("quick_gelu");
  require_input(activation == text["hidden_act"].text("quick_gelu") &&
                    (activation == "quick_gelu" || activation == "gelu"),
                "{}: hidden_act in config.json must be quick_gelu for both towers, or gelu", id);
  if (activation == "gelu") config.activation = ClipConfig::Activation::gelu;
  config.image.heads = size_in(image["num_attention_heads"], 12);
  config.image.depth = std::max(config.image.depth, size_in(image["num_hidden_layers"], 0));
  config.text.heads = size_in(text["num_attention_heads"], 8);
  config.text.depth = std::max(config.text.depth, size_in(text["num_hidden_layers"], 0));
  require_usual(image, "layer_norm_eps", 1e-5, id);
  require_usual(text, "layer_norm_eps", 1e-5, id);
  read_numbers(preprocessor["image_mean"], config.normalisation.mean);
  read_numbers(preprocessor["image_std"], config.normalisation.deviation);
}

/// FNV-1a. A few values from each tensor tell trained models apart, and touch few pages.
std::string hash_of(const TensorMap& tensors) {
  uint64_t hash = 0xcbf29ce484222325;
  const auto add = [&](std::string_view bytes) {
    for (const unsigned char byte : bytes) hash = (hash ^ byte) * 0x100000001b3;
  };
  for (const auto& [name, tensor] : tensors) {
    add(name + tensor.shape().str());
    constexpr int samples = 8;
    for (int i = 0; i < samples; ++i) {
      const int64_t offset = tensor.view().offset_of((tensor.size() - 1) * i / (samples - 1));
      void* element = tensor.view().as<char>() + offset * size_of(tensor.dtype());
      const float value = tensor.detach(View::dense(element, tensor.dtype(), {1})).values()[0];
      add({reinterpret_cast<const char*>(&value), sizeof value});
    }
  }
  return fmt::format("{:016x}", hash);
}

}  // namespace

Clip Clip::open(const std::string& name, const fs::path& vocabulary) {
  if (name == "random") return random({});
  ModelFiles files(name);
  const fs::path path = files.weights();
  Source stored{read_checkpoint(path), path.string()};
  const bool from_transformers = has_transformers_names(stored.tensors);
  Clip clip = from_tensors(std::move(stored), {});
  clip.id = files.id();

  const std::string config_file = from_transformers ? "config.json" : "open_clip_config.json";
  if (files.is_on_hub()) files.need({config_file});
  const Json description = files.json(config_file);
  if (description.is_null()) {
    say("{}: has no {} beside it, so it is taken to be like OpenAI's: QuickGELU, heads 64 wide",
        name, config_file);
  } else if (from_transformers) {
    read_transformers_config(description, files.json("preprocessor_config.json"), name,
                             clip.config);
  } else {
    read_open_clip_config(description, name, clip.config);
  }
  clip.config.check(name);
  clip.tokenizer = files.tokenizer(vocabulary);
  return clip;
}

Clip Clip::from_tensors(Source stored, const Tokenizer& tokenizer) {
  Clip clip{.tokenizer = tokenizer, .id = stored.name};
  clip.weights = under_openai_names(std::move(stored));
  clip.config = config_from_shapes(clip.weights);
  clip.config.check(clip.id);
  clip.hash = hash_of(clip.weights.tensors);
  return clip;
}

Clip Clip::random(const ClipConfig& config) {
  config.check("the towers");
  return {config};
}

Tokenizer open_tokenizer(const std::string& name, const fs::path& vocabulary) {
  return name == "random" ? Tokenizer::bytes() : ModelFiles(name).tokenizer(vocabulary);
}

}  // namespace ppap
