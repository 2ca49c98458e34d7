// Checks gradients against central differences in f64.
#pragma once

#include "autograd/engine.h"

namespace ppap {

/// The outcome of one or more numerical checks.
struct Verdict {
  double error = 0;     // the largest relative one
  std::string failure;  // the first; empty if there was none

  bool passed() const { return failure.empty(); }
  /// Takes in another outcome. `context` goes in front of its failure.
  void merge(const Verdict& other, const std::string& context = "");
};

struct GradcheckOptions {
  double step = 1e-5, tolerance = 1e-6;
  uint64_t seed = 0;
};

/// Checks the gradient of `function`'s result, of any shape, in each of `leaves`, which are f64 and
/// on the CPU. They are nudged in place and put back; frozen ones are left out.
///
/// All elements of a leaf are nudged at once, in a random direction, so a check costs two calls a
/// leaf whatever its size. If the slopes differ, bisection finds a guilty element, and the failure
/// names the leaf, the index and both values.
Verdict gradcheck(const std::function<Tensor()>& function, const TensorMap& leaves,
                  const GradcheckOptions& options = {});

/// The same on f64 copies of `inputs`:
///   gradcheck([](const auto& x) { return x[0] * exp(x[1]); }, {normal({3}, 1), normal({3}, 2)})
Verdict gradcheck(const std::function<Tensor(const std::vector<Tensor>&)>& function,
                  const std::vector<Tensor>& inputs, const GradcheckOptions& options = {});

/// Row-major element `index` of `shape` as coordinates.
Shape coordinates(const Shape& shape, int64_t index);

}  // namespace ppap
