// The settings of a prompt classifier and of its training. docs/prompts.md describes each.
#pragma once

#include "data/class_data.h"
#include "ppap/clip/text_tower.h"

namespace ppap::prompt {

enum class Method : uint8_t { pmpo, coop, cocoop, kgcoop, maple, zero_shot };
inline const std::vector<std::string> method_names{"pmpo",   "coop",  "cocoop",
                                                   "kgcoop", "maple", "zero-shot"};

enum class Protocol : uint8_t { few_shot, base_to_new };
inline const std::vector<std::string> protocol_names{"few-shot", "base-to-new"};

/// The defaults are CoOp's.
struct Recipe {
  Method method = Method::coop;

  int prompts = 1, length = 4;  // N and M
  int depth = 0;                // image blocks that get prompts
  std::string phrase = "a photo of a";
  enum class Position : uint8_t { end, middle, front } position = Position::end;  // of the name
  bool manual_prompt = false;
  double alpha = -1;  // the manual prompt's share; negative means 1 / (N + 1)
  double knowledge_weight = 0;
  std::string manual_template;  // empty means the data set's
  bool ensemble = false;

  Protocol protocol = Protocol::few_shot;
  int shots = 16;
  uint64_t seed = 1;
  int epochs = 200, batch = 32;
  double learning_rate = 0.002, weight_decay = 5e-4;
  int views = 0;  // crops of each picture, used in turn; 0 means a new one every epoch
  int64_t chunk_tokens = default_chunk_tokens;

  /// A method's published settings.
  static Recipe of(const std::string& method);
  /// The keys that mean something to this method.
  Settings settings();
  /// With the method, for a run folder or a model file.
  std::string yaml() const;
  static Recipe from_yaml(const std::string& yaml, const std::string& source);

  bool learns() const { return method != Method::zero_shot; }
  /// The share of the manual prompt in the class features.
  double manual_share() const;
  /// The hand-written templates to use on `data`.
  std::vector<std::string> templates(const ClassData& data) const;
  /// One warm-up epoch at 1e-5, then a cosine that moves once an epoch.
  double rate(int64_t step, int64_t steps) const;
};

}  // namespace ppap::prompt
