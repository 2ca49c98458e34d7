// Checkpoints that are incomplete, damaged or hostile.
#include "ppap/clip/checkpoint.h"

#include "ppap/clip/image_tower.h"
#include "ppap/clip/pickle.h"
#include "ppap/clip/text_tower.h"
#include "tensor/philox.h"
#include "tests/clip/fixtures.h"

using namespace ppap;
using namespace ppap::test;
using namespace std::string_literals;

namespace {

/// Why a copy of a fixture cannot be used after `change`.
std::string refusal(const std::string& name, const std::function<void(TensorMap&)>& change,
                    const std::string& config = "") {
  const TempDir folder;
  fs::copy(fixture("clip/" + name), folder.path);
  const bool is_sharded = name == "sharded";
  TensorMap tensors = read_checkpoint(
      folder / (is_sharded ? "model.safetensors.index.json" : "open_clip_model.safetensors"));
  change(tensors);
  save_safetensors(folder / "open_clip_model.safetensors", {tensors});
  if (!config.empty()) write_file(folder / "config.json", config);
  return message_of<InputError>([&] {
    const Clip clip = Clip::open(folder.path);
    Params params;
    const ImageTower image(params.root(), clip);
    const TextTower text(params.root(), clip);
  });
}

std::string spelt(const std::string& value) { return "\x8c"s + char(value.size()) + value; }

/// {"w": a float tensor}, with its offset, sizes and strides given as instructions.
std::string pickle_of(const std::string& layout) {
  return "\x80\x02}" + spelt("w") + "ctorch._utils\n_rebuild_tensor_v2\n((" + spelt("storage") +
         "ctorch\nFloatStorage\n" + spelt("0") + spelt("cpu") + "K\x06tQ" + layout + "tRs.";
}
const std::string transposed_layout = "K\x01K\x02K\x02\x86K\x01K\x03\x86";

/// Every storage holds the floats 0 to 5.
TensorMap unpickle(const std::string& program) {
  const auto storage = [](const std::string&) {
    const Tensor floats = arange(6);
    return floats.detach(View::dense(floats.view().data, DType::u8, {24}));
  };
  return read_pickle(program, storage, "x.pth");
}

std::string pickle_refusal(const std::string& program) {
  return message_of<InputError>([&] { unpickle(program); });
}

}  // namespace

TEST_CASE("a missing, misshapen or foreign weight is named") {
  const TensorMap all = read_checkpoint(fixture("clip/open_clip/open_clip_model.safetensors"));
  CHECK(refusal("open_clip", [](TensorMap&) {}) == "no error");
  for (const auto& entry : all) {
    const std::string& name = entry.first;
    if (name.contains("resblocks") && !name.contains(".2.ln_2")) continue;
    CHECK_CONTAINS(refusal("open_clip", [&](TensorMap& t) { t.erase(name); }), name);
    CHECK_CONTAINS(refusal("open_clip", [&](TensorMap& t) { t[name] = zeros({3, 1, 7}); }), name);
  }
  const std::string name = "vision_model.encoder.layers.1.self_attn.k_proj.bias";
  CHECK_CONTAINS(refusal("sharded", [&](TensorMap& t) { t.erase(name); }), name);
  CHECK_CONTAINS(refusal("sharded", [&](TensorMap& t) { t[name] = zeros({5}); }), name);
  const auto drop_last_block = [](TensorMap& tensors) {
    std::erase_if(tensors,
                  [](auto& entry) { return is_under(entry.first, "transformer.resblocks.2"); });
  };
  CHECK_CONTAINS(refusal("open_clip", drop_last_block), "transformer.resblocks.2");
  const std::string foreign = "transformer.resblocks.0.ls_1.gamma";
  CHECK_CONTAINS(refusal("open_clip", [&](TensorMap& t) { t[foreign] = zeros({16}); }), foreign);
}

TEST_CASE("a configuration that cannot be honoured is refused") {
  const auto message = [](const std::string& config) {
    return refusal("sharded", [](TensorMap&) {}, config);
  };
  CHECK_CONTAINS(message(R"({"vision_config": {"hidden_act": "relu"}})"), "hidden_act");
  CHECK_CONTAINS(message(R"({"text_config": {"layer_norm_eps": 1e-6}})"), "layer_norm_eps");
  CHECK_CONTAINS(message(R"({"text_config": {"num_attention_heads": 0}})"), "text.heads");
  CHECK_CONTAINS(message("{"), "config.json");
}

TEST_CASE("what is not a checkpoint is refused with its cause") {
  const TempDir folder;
  const auto message = [&](const std::string& bytes) {
    write_file(folder / "weights", bytes);
    return message_of<InputError>([&] { read_checkpoint(folder / "weights"); });
  };
  CHECK_CONTAINS(message("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull");
  CHECK_CONTAINS(message("\x80\x02\x8a\x0alegacy"), "before 1.6");
  CHECK_CONTAINS(message(""), "weights");
  CHECK_CONTAINS(message(R"({"hidden_size": 3})"), "neither weights nor an index");
  for (const std::string shard : {"../outside", "/outside", "a/b", ".."}) {
    CHECK_CONTAINS(message(R"({"weight_map": {"w": ")" + shard + "\"}}"), "not the name of a file");
  }
  CHECK_CONTAINS(message_of<InputError>([&] { Clip::open(folder.path); }), "model.safetensors");
  CHECK_CONTAINS(message_of<InputError>([] { Clip::open("absent/clip.pt"); }), "is not a file");
}

TEST_CASE("a cut or altered archive is refused") {
#ifndef PPAP_ZIP
  SKIP("built without libzip");
#endif
  const TempDir folder;
  const fs::path original = fixture("clip/pickled/pytorch_model.bin");
  const std::string bytes(map_file(original).bytes);
  const auto message = [&](const std::string& changed) {
    write_file(folder / "model.bin", changed);
    return message_of<InputError>([&] { read_checkpoint(folder / "model.bin"); });
  };
  CHECK_CONTAINS(message(bytes.substr(0, bytes.size() / 2)), "cut short");
  const Tensor weight = read_checkpoint(original).at("visual_projection.weight");
  std::string flipped = bytes;
  flipped.at(bytes.find(std::string_view(weight.view().as<char>(), 64))) ^= 1;
  CHECK_CONTAINS(message(flipped), "is damaged");
  // The central directory gives an entry's size 22 bytes before its name.
  std::string inflated = bytes;
  inflated.at(bytes.rfind("pytorch_model/data.pkl") - 19) = 0x7f;
  CHECK_CONTAINS(message(inflated), "limit of 100 MB");
}

TEST_CASE("a pickle's tensors honour offset and stride, and stay inside their storage") {
  CHECK(unpickle(pickle_of(transposed_layout)).at("w").values() == std::vector<float>{1, 4, 2, 5});
  const std::string huge = "\x8a\x08\xff\xff\xff\xff\xff\xff\xff\x7f",
                    minus_one = "J\xff\xff\xff\xff";
  for (const std::string& layout :
       {"K\x06K\x01\x85K\x01\x85"s, "K\x01K\x06\x85K\x01\x85"s, minus_one + "))", huge + "))",
        "K\x01K\x03\x85" + huge + "\x85", "K\x01" + huge + "\x85K\0\x85"s,
        "K\x01K\x02\x85" + minus_one + "\x85", "K\x01K\x02\x85)"s}) {
    CHECK_CONTAINS(pickle_refusal(pickle_of(layout)), "x.pth: its pickle is damaged");
  }
}

TEST_CASE("a pickle runs nothing, and keeps to the limits") {
  CHECK_CONTAINS(pickle_refusal("cbuiltins\nprint\n)R."), "builtins.print, which is not allowed");
  CHECK_CONTAINS(pickle_refusal(spelt("torch") + spelt("load") + "\x93."), "torch.load");
  std::string nested;
  for (int depth = 0; depth < 65; ++depth) nested += "}" + spelt("a");
  CHECK_CONTAINS(pickle_refusal(nested + "N" + std::string(65, 's') + "."), "limit of 64");
  CHECK_CONTAINS(pickle_refusal(std::string(4'000'000, '(')), "instructions");
  CHECK(unpickle("}q\x01" + spelt("self") + "h\x01s.").empty());
}

TEST_CASE("mutated pickles are read or refused") {
  const std::string good = pickle_of(transposed_layout);
  Rng rng(3);
  int refused = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    std::string program = good;
    for (int edits = 1 + rng.below(3); edits > 0; --edits) {
      const char byte = rng.chance(0.5) ? good[rng.below(good.size())] : rng.below(256);
      program.replace(rng.below(program.size()), rng.below(2), rng.below(2), byte);
    }
    try {
      for (const auto& [name, tensor] : unpickle(program)) CHECK(tensor.values().size() <= 6);
    } catch (const InputError&) {
      ++refused;
    }
  }
  CHECK(refused > 1000);
}
