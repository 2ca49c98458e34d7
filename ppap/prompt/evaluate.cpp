#include "ppap/prompt/evaluate.h"

#include <algorithm>

#include "tensor/ranks.h"

namespace ppap::prompt {

void classify(const Classifier& model, const Classes& classes, const std::vector<fs::path>& files,
              ViewReader read, const std::function<void(int64_t, std::span<const float>)>& use) {
  const NoGrad no_grad;
  const Tensor w = model.class_features(classes);
  const std::vector<Tensor> prompts = model.image_prompts();
  const auto run = [&](int64_t first, const Tensor& pictures) {
    const auto logits = model.logits(classes, model.image_features(pictures, prompts), w).values();
    require(std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); }),
            "the model's scores are not finite, so its weights are damaged");
    for (int64_t b = 0; b < pictures.size(0); ++b) {
      use(first + b, std::span(logits).subspan(b * classes.count, classes.count));
    }
  };
  const int size = model.image_tower().size();
  const auto view = [&](int64_t i) { return read(files[i], size); };
  for_each_batch("classifying", std::ssize(files), size, model.device(), view, run);
}

std::vector<TestSet> test_sets(const Classifier& model, const ClassData& data, Protocol protocol) {
  const bool is_split = protocol == Protocol::base_to_new;
  require_input(!is_split || data.classes.size() >= 2,
                "{}: has one class, which cannot be split into base and new", data.name);
  std::vector<TestSet> sets;
  for (const ClassData& part :
       is_split ? std::vector{base_classes(data), new_classes(data)} : std::vector{data}) {
    require_input(!part.test.empty(), "{}: has no test pictures of its classes {} to {}; add some",
                  data.name, part.classes.front(), part.classes.back());
    sets.push_back({model.prepare(part.classes, model.recipe().templates(part)), part.test});
  }
  check_pictures(data.test);
  return sets;
}

double accuracy(const Classifier& model, const TestSet& set) {
  const ranks::Share share = ranks::share(std::ssize(set.pictures));
  const auto mine = std::span(set.pictures).subspan(share.first, share.count);
  std::vector<fs::path> files(mine.size());
  std::ranges::transform(mine, files.begin(), &LabelledImage::path);
  double right = 0;
  classify(model, set.classes, files, opaque_view, [&](int64_t i, std::span<const float> logits) {
    right += std::ranges::max_element(logits) - logits.begin() == mine[i].label;
  });
  ranks::begin_host_sum(View::dense(&right, DType::f64, {1}));
  ranks::finish_host_sums();
  return right / set.pictures.size();
}

}  // namespace ppap::prompt
