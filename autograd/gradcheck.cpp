#include "autograd/gradcheck.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace ppap {
namespace {

using Numbers = std::vector<double>;

double norm_of(const Numbers& x) {
  return std::sqrt(std::inner_product(x.begin(), x.end(), x.begin(), 0.0));
}

struct Slopes {
  double analytic = 0, numeric = 0;
  /// NaN counts as the widest gap.
  double gap() const {
    return std::isnan(analytic - numeric) ? INFINITY : fabs(analytic - numeric);
  }
};

/// Measures slopes of sum(weights * function()) along one leaf.
struct Probe {
  const std::function<Tensor()>& function;
  const Numbers& weights;
  View leaf;
  Numbers start, gradient, direction;
  double step;

  void move(int64_t begin, int64_t end, double distance) const {
    for (int64_t i = begin; i < end; ++i) {
      leaf.as<double>()[leaf.offset_of(i)] = start[i] + distance * direction[i];
    }
  }

  /// Along the part [begin, end) of `direction`, scaled to length 1. Moving each element so little
  /// makes it unlikely that any crosses a kink.
  Slopes slopes(int64_t begin, int64_t end) const {
    const NoGrad no_grad;
    double length = norm_of(Numbers(direction.begin() + begin, direction.begin() + end));
    if (end - begin == 1) length = direction[begin];
    move(begin, end, step / length);
    const Numbers above = function().values<double>();
    move(begin, end, -step / length);
    const Numbers below = function().values<double>();
    move(begin, end, 0);

    Slopes result;
    for (int64_t i = begin; i < end; ++i) result.analytic += gradient[i] * direction[i] / length;
    for (size_t i = 0; i < weights.size(); ++i) {
      result.numeric += weights[i] * (above[i] - below[i]) / (2 * step);
    }
    return result;
  }

  int64_t guilty_element() const {
    int64_t begin = 0, end = leaf.size();
    while (end - begin > 1) {
      const int64_t middle = (begin + end) / 2;
      (slopes(begin, middle).gap() >= slopes(middle, end).gap() ? end : begin) = middle;
    }
    return begin;
  }
};

}  // namespace

void Verdict::merge(const Verdict& other, const std::string& context) {
  error = std::max(error, other.error);
  if (passed() && !other.passed()) failure = context + other.failure;
}

Shape coordinates(const Shape& shape, int64_t index) {
  Shape result = shape;
  for (int axis = shape.rank() - 1; axis >= 0; index /= shape[axis--]) {
    result[axis] = index % shape[axis];
  }
  return result;
}

Verdict gradcheck(const std::function<Tensor()>& function, const TensorMap& leaves,
                  const GradcheckOptions& options) {
  for (const auto& [name, x] : leaves) {
    if (!x.requires_grad()) continue;
    require(x.dtype() == DType::f64 && x.device().is_cpu(),
            "gradcheck: needs f64 on the CPU, but {} is {}", name, x.describe());
    clear_grad(x);
  }
  uint64_t seed = ~options.seed;
  const Tensor result = function();
  const Tensor dy = normal(result.shape(), seed--, DType::f64);
  const Numbers weights = dy.values<double>();
  // Rounding in the differences grows with the result, so smaller slopes cannot be told from 0.
  const double smallest_slope = 1e-3 * norm_of(result.values<double>()) + 1e-9;
  if (result.requires_grad()) backward(result, copy_of(dy, result.dtype(), result.device()));

  Verdict verdict;
  for (const auto& [name, x] : leaves) {
    if (!x.requires_grad() || x.size() == 0) continue;
    const Probe probe{.function = function,
                      .weights = weights,
                      .leaf = x.view(),
                      .start = x.values<double>(),
                      .gradient = grad(x) ? grad(x).values<double>() : Numbers(x.size()),
                      .direction = normal(x.shape(), seed--, DType::f64).values<double>(),
                      .step = options.step};
    const double scale = norm_of(probe.gradient) / std::sqrt(x.size()) + smallest_slope;
    const double gap = probe.slopes(0, x.size()).gap();
    Verdict own{.error = std::isfinite(gap) ? gap / scale : gap};
    if (!(own.error <= options.tolerance)) {
      const int64_t index = probe.guilty_element();
      const Slopes at = probe.slopes(index, index + 1);
      own.failure =
          fmt::format("gradient of {} at {}: backward gives {:.9g}, differences give {:.9g}", name,
                      coordinates(x.shape(), index), at.analytic, at.numeric);
    }
    verdict.merge(own);
  }
  return verdict;
}

Verdict gradcheck(const std::function<Tensor(const std::vector<Tensor>&)>& function,
                  const std::vector<Tensor>& inputs, const GradcheckOptions& options) {
  std::vector<Tensor> arguments;
  TensorMap leaves;
  for (const Tensor& x : inputs) {
    arguments.push_back(is_real(x.dtype()) ? leaf(copy_of(x, DType::f64, Device::cpu())) : x);
    leaves[fmt::format("input {}", arguments.size() - 1)] = arguments.back();
  }
  return gradcheck([&] { return function(arguments); }, leaves, options);
}

}  // namespace ppap
