#include "ppap/cli/classification.h"

#include <algorithm>
#include <numeric>
#include <set>

namespace ppap::cli {

std::array<Option, 2> ClipFlags::add_to(const Command& command) {
  return {command.option("--clip", name, "A Hugging Face id, a folder or a checkpoint file"),
          command.option("--vocabulary", vocabulary,
                         "CLIP's merges.txt, if it is not beside the weights")};
}

void check_labels(const std::vector<std::string>& labels) {
  require_input(!labels.empty(), "there are no labels; write them as --labels cat,dog");
  std::set<std::string> seen;
  for (const std::string& label : labels) {
    require_input(!label.empty(), "--labels: one is empty; write them as cat,dog");
    require_input(seen.insert(label).second, "--labels: '{}' is there twice; remove one", label);
  }
}

void print_classes(const Common& common, const prompt::Classifier& model,
                   const std::vector<fs::path>& pictures, ViewReader read,
                   const std::vector<std::string>& labels,
                   const std::vector<std::string>& templates) {
  std::vector<Json> images, best, all_logits, all_probabilities;
  const auto report = [&](int64_t i, std::span<const float> row) {
    const std::vector<double> logits(row.begin(), row.end());
    const std::vector<double> probabilities = softmax(tensor_of(logits)).values<double>();
    std::vector<int> order(labels.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, [&](int a, int b) { return logits[a] > logits[b]; });
    if (common.json) {
      images.emplace_back(pictures[i].string());
      best.emplace_back(labels[order[0]]);
      all_logits.emplace_back(logits);
      all_probabilities.emplace_back(probabilities);
      return;
    }
    std::vector<std::string> shown(std::min<size_t>(order.size(), 5));
    for (size_t rank = 0; rank < shown.size(); ++rank) {
      shown[rank] = fmt::format("{} {:.4f}", labels[order[rank]], probabilities[order[rank]]);
    }
    fmt::print("{}: {}\n", pictures[i].string(), join(shown));
  };
  prompt::classify(model, model.prepare(labels, templates), pictures, read, report);
  common.print(Json::object({{"images", images},
                             {"labels", labels},
                             {"predictions", best},
                             {"logits", all_logits},
                             {"probabilities", all_probabilities}}),
               "");
}

}  // namespace ppap::cli
