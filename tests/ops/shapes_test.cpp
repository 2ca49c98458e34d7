// The table's rows at further sizes: random ones, and some too large to run on every back end.
#include <bit>

#include "autograd/ops.h"
#include "autograd/table/table.h"
#include "tensor/philox.h"
#include "tests/support.h"

namespace ppap::table {
namespace {

void check_case(const std::string& name, const std::string& inputs,
                const std::vector<Setting>& settings) {
  Row row = find_row(name);
  row.cases = {inputs.c_str()};
  const Verdict verdict = compare_with_f64(row, settings);
  CHECK_MESSAGE(verdict.passed(), verdict.failure);
}

struct Sizes {
  Rng rng{1};
  /// From 1 to `most`, as often below its root as above.
  int operator()(int most) { return std::pow(most + 1, rng.uniform()); }
  const char* maybe(const char* word) { return rng.chance(0.5) ? word : ""; }

  /// Checks gradients as well, since f64 runs the same source as the other types.
  void check(const std::string& name, const std::string& inputs) {
    Row row = find_row(name);
    row.cases = {inputs.c_str()};
    const Verdict verdict = check_gradients(row);
    CHECK_MESSAGE(verdict.passed(), verdict.failure);
    const auto sets = instruction_sets();
    const std::string& set = sets[rng.below(sets.size())];
    const auto usage = Usage(rng.below(usage_count));
    check_case(name, inputs, {{{}, DType::f32, usage, set}, {{}, DType::bf16, usage, set}});
  }
};

}  // namespace

TEST_CASE("random shapes agree with f64") {
  Sizes size;
  for (int round = 0; round < 60; ++round) {
    const int batch = size(4), rows = size(70), in = size(150), out = size(150);
    size.check("linear", fmt::format("x=[{0},{1},{2}] weight=[{3},{2}]:weight bias=[{3}]:wide "
                                     "residual=[{0},{1},{3}] {4}",
                                     batch, rows, in, out, size.maybe("gelu")));
    size.check("matmul", fmt::format("a=[{0},{1},{2}] b=[{0},{2},{3}]", batch, rows, in, out));
    size.check("sum", fmt::format("x=[{},{},{}]:shift=1 axis={}", batch, rows, in, round % 3));
    size.check("softmax", fmt::format("x=[{},{}]", rows, in));
    size.check("layer_norm",
               fmt::format("x=[{0},{1}] scale=[{1}]:wide shift=[{1}]:wide", rows, in + 3));
    size.check("batch_norm", fmt::format("x=[{},{}] {}", rows + 3, in, size.maybe("relu")));

    const int heads = size(3), width = heads * size(70), keys = size(150);
    size.check("attention", fmt::format("q=[{0},{1},{3}] k=[{0},{2},{3}] v=[{0},{2},{3}] heads={4}",
                                        batch, rows, keys, width, heads));
    size.check("self_attention",
               fmt::format("qkv=[{},{},{}] heads={} causal", batch, rows, 3 * width, heads));

    const int kh = size(5), kw = size(5), stride = size(4), padding = size(std::min(kh, kw)) - 1;
    const int height = kh + size(12) - 1, across = kw + size(20) - 1;
    const int channels = size(40), filters = size(70);
    const auto images = fmt::format("x=[{},{},{},{}] stride={} padding={}", batch, height, across,
                                    channels, stride, padding);
    size.check("conv2d",
               fmt::format("{} filters=[{},{},{},{}]:weight", images, filters, kh, kw, channels));
    size.check("conv_transpose2d",
               fmt::format("{} filters=[{},{},{},{}]:weight", images, channels, kh, kw, filters));
  }
}

TEST_CASE("products of several cache blocks agree with f64") {
  std::vector<Setting> settings;
  for (const DType dtype : {DType::f32, DType::bf16}) {
    for (const std::string& set : instruction_sets()) {
      settings.push_back({{}, dtype, Usage::plain, set});
    }
    settings.push_back({{}, dtype, Usage::twice});
    settings.push_back({{}, dtype, Usage::inference});
  }
  check_case("linear", "x=[70,3301] weight=[150,3301]:weight bias=[150]:wide gelu", settings);
  check_case("linear", "x=[3301,203] weight=[201,203]:weight", settings);
  check_case("conv2d", "x=[2,29,30,37] filters=[131,3,3,37]:weight padding=1", settings);
  check_case("conv_transpose2d", "x=[2,5,6,403] filters=[403,4,4,131]:weight stride=2 padding=1",
             settings);
}

TEST_CASE("the logarithm is right for every exponent, and at its edges") {
  std::vector<float> x{0, -0.F, INFINITY, -1, -INFINITY, NAN, 1};
  for (uint32_t bits = 1; bits < 0x7f800000; bits += 100'003)
    x.push_back(std::bit_cast<float>(bits));
  test::for_each_instruction_set([&] {
    const std::vector<float> y = log(tensor_of(x)).values();
    CHECK((y[0] == -INFINITY && y[1] == -INFINITY && y[2] == INFINITY && y[6] == 0));
    CHECK((std::isnan(y[3]) && std::isnan(y[4]) && std::isnan(y[5])));
    double worst = 0;
    for (size_t i = 7; i < x.size(); ++i) {
      worst = std::max(worst, std::abs(y[i] / std::log(static_cast<double>(x[i])) - 1));
    }
    CHECK(worst < 3e-7);
  });
}

TEST_CASE("an empty tensor gives an error or an empty result in every op") {
  for (const Row& row : rows()) {
    std::string inputs = row.cases.front();
    const size_t first_size = inputs.find('[');
    if (first_size == std::string::npos) continue;
    inputs.replace(first_size, inputs.find_first_of(",]", first_size) - first_size, "[0");
    const std::string outcome = test::message_of([&] {
      const Tensor output = Case(row, inputs, {}).run().at("output");
      require(output.size() == 0 || row.name == "sum" || row.name == "concat", "not empty");
    });
    CHECK_MESSAGE(outcome != "not empty", row.name);
  }
}

}  // namespace ppap::table
