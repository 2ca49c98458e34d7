// `linear` in 8-bit integers, against f64.
#include "autograd/ops.h"
#include "tensor/philox.h"
#include "tests/support.h"

namespace ppap {
namespace {

/// Rows of whole multiples of their own step, each with the least and the greatest that it may
/// hold. Rounding them loses nothing.
Tensor on_steps(int64_t rows, int64_t columns, int least, int greatest, Rng& rng) {
  std::vector<float> values;
  for (int64_t r = 0; r < rows; ++r) {
    const float step = std::ldexp(1.F, -4 - static_cast<int>(rng.below(4)));
    for (int64_t c = 0; c < columns; ++c) {
      const int count = least + static_cast<int>(rng.below(greatest - least + 1));
      values.push_back(step * (c == 0 ? least : c == columns - 1 ? greatest : count));
    }
  }
  return tensor_of(values, {rows, columns});
}

Tensor int8_weight(const Tensor& values, DType dtype = DType::f32) {
  Tensor weight = copy_of(values, dtype, {});
  weight.storage().is_constant = weight.storage().allows_int8 = true;
  return weight;
}

double error_of(const Tensor& got, const Tensor& expected) {
  return std::sqrt(sum(square(expected - got)).item() / sum(square(expected)).item());
}

TEST_CASE("int8 is exact for values that lie on its steps, with every extra") {
  Rng rng(1);
  for (const Shape& sizes : {Shape{1, 2, 1}, {7, 33, 17}, {70, 130, 131}, {13, 3073, 200}}) {
    const Tensor x = on_steps(sizes[0], sizes[1], -55, 200, rng);
    const Tensor weight = on_steps(sizes[2], sizes[1], -127, 127, rng);
    const Tensor bias = normal({sizes[2]}, 1);
    const Epilogue extras{math::Relu{}, uniform({sizes[0]}, 2), normal({sizes[0], sizes[2]}, 3)};
    const Tensor expected = linear(x, cast(weight, DType::f64), bias, extras);
    test::for_each_instruction_set([&] {
      CHECK(error_of(linear(x, int8_weight(weight), bias, extras), expected) < 1e-5);
      CHECK(error_of(linear(x, int8_weight(weight, DType::bf16), bias, extras), expected) < 6e-3);
    });
  }
}

TEST_CASE("int8 rounds other values, but not where a gradient is wanted") {
  const Tensor x = normal({20, 300}, 1), values = normal({50, 300}, 2);
  const Tensor expected = linear(x, cast(values, DType::f64));
  test::for_each_instruction_set([&] {
    // Each side has about 255 steps over 6 deviations: sqrt(2 / 12) 6 / 255 is 0.0096.
    const double error = error_of(linear(x, int8_weight(values)), expected);
    CHECK((error > 0.008 && error < 0.011));
    CHECK(error_of(linear(leaf(x), int8_weight(values)).detach(), expected) < 1e-5);
  });
}

TEST_CASE("int8 keeps a row of zeros, and shows a row that is not finite") {
  const Tensor x = tensor_of<float>({0, 0, 1, NAN, -INFINITY, 1}, {3, 2});
  test::for_each_instruction_set([&] {
    const std::vector<float> y = linear(x, int8_weight(full({2, 2}, 1))).values();
    CHECK(y[0] == 0);
    CHECK((std::isnan(y[2]) && std::isnan(y[4])));
  });
}

}  // namespace
}  // namespace ppap
