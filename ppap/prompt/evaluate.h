// Classifying files, and scoring a data set by a protocol.
#pragma once

#include "ppap/clip/pictures.h"
#include "ppap/prompt/classifier.h"

namespace ppap::prompt {

/// Calls `use(i, logits)` for each file in order. What is the same for all is computed once.
void classify(const Classifier& model, const Classes& classes, const std::vector<fs::path>& files,
              ViewReader read, const std::function<void(int64_t, std::span<const float>)>& use);

/// Test pictures, and the classes that they are scored among.
struct TestSet {
  Classes classes;
  std::vector<LabelledImage> pictures;
};

/// What a protocol scores: all of `data`, or its base and its new classes. Test pictures that are
/// absent or damaged, and names that are too long, are InputErrors.
std::vector<TestSet> test_sets(const Classifier& model, const ClassData& data, Protocol protocol);

/// Top-1, over pictures. The ranks divide them, and all get the result.
double accuracy(const Classifier& model, const TestSet& set);

inline double harmonic_mean(double a, double b) { return a + b > 0 ? 2 * a * b / (a + b) : 0; }

}  // namespace ppap::prompt
