// Distances between tensors, computed on the host in f64.
#pragma once

#include <cmath>

#include "tensor/tensor.h"
#include "tests/support.h"

namespace ppap::test {

inline double length_of(const Tensor& x) {
  double squares = 0;
  for (const double value : x.values<double>()) squares += value * value;
  return std::sqrt(squares);
}

inline double distance(const Tensor& found, const Tensor& wanted) {
  REQUIRE(found.shape().str() == wanted.shape().str());
  const std::vector<double> a = found.values<double>(), b = wanted.values<double>();
  double squares = 0;
  for (size_t i = 0; i < a.size(); ++i) squares += (a[i] - b[i]) * (a[i] - b[i]);
  return std::sqrt(squares);
}

inline double relative_error(const Tensor& found, const Tensor& wanted) {
  return distance(found, wanted) / length_of(wanted);
}

}  // namespace ppap::test
