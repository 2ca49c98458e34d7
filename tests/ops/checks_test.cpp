// The checks themselves: each must catch a planted fault, and say where it is.
#include "autograd/ops.h"
#include "autograd/table/timing.h"
#include "tests/support.h"

namespace ppap::table {
namespace {

/// 3 x, whose backward pass uses `slope` for the element at row-major `index`.
Tensor triple(const Tensor& x, int64_t index, double slope) {
  std::vector<double> slopes(x.size(), 3);
  slopes[index] = slope;
  return record("triple", x.detach() * 3.0, {x},
                [slopes = tensor_of(slopes, x.shape())](const Tensor& dy, Grads& dx) {
                  dx[0].add(dy * slopes);
                });
}

Verdict check_triple(int64_t index, double slope) {
  return gradcheck([=](const auto& x) { return sum(triple(x[1], index, slope)) * x[0]; },
                   {full({}, 1), normal({40, 50}, 1)});
}

}  // namespace

TEST_CASE("gradcheck finds one wrong element, and gives both values") {
  CHECK(check_triple(0, 3).passed());
  CHECK_CONTAINS(check_triple(0, 3.01).failure, "input 1 at [0, 0]");
  CHECK_CONTAINS(check_triple(1999, NAN).failure, "input 1 at [39, 49]");

  const std::string failure = check_triple(1234, 6).failure;
  double analytic = 0, numeric = 0;
  REQUIRE_MESSAGE(
      // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): they are checked below
      sscanf(failure.c_str(),
             "gradient of input 1 at [24, 34]: backward gives %lf, differences give %lf", &analytic,
             &numeric) == 2,
      failure);
  CHECK(analytic / numeric == doctest::Approx(2));
}

TEST_CASE("gradcheck notices a gradient that was cut off") {
  const auto cut = [](const auto& x) { return exp(x[0].detach()); };
  CHECK_CONTAINS(gradcheck(cut, {normal({3}, 1)}).failure, "backward gives 0,");
}

TEST_CASE("gradcheck puts a strided leaf's values back, and refuses f32") {
  const Tensor values = normal({3, 4}, 1, DType::f64);
  const Tensor x = leaf(values.detach(values.view().transposed()));
  const auto before = values.values<double>();
  CHECK(gradcheck([&] { return square(x); }, {{"x", x}}).passed());
  CHECK(values.values<double>() == before);

  const Tensor narrow = leaf(normal({3}, 1));
  CHECK_CONTAINS(test::message_of([&] { gradcheck([&] { return -narrow; }, {{"w", narrow}}); }),
                 "needs f64 on the CPU, but w is f32 [3]");
}

TEST_CASE("a row with a wrong gradient is named, with its case") {
  const Row row{.name = "triple",
                .op = [](const Case& c) { return triple(c["x"], 7, c.number("slope")); },
                .cases = {"x=[2,5] slope=3", "x=[2,5] slope=2"}};
  CHECK_CONTAINS(check_gradients(row).failure, "triple 'x=[2,5] slope=2': gradient of x at [1, 2]");
}

TEST_CASE("a kernel that is wrong in one precision is reported") {
  const Row row{.name = "scale",
                .op =
                    [](const Case& c) {
                      const Tensor last = equal(arange(17, wide(c.dtype())), 16.0);
                      return c.dtype() == DType::f32 ? c["x"] + last * 1e-3 : c["x"];
                    },
                .cases = {"x=[1,17]"}};
  CHECK(compare_with_f64(row, every_usage({}, DType::bf16)).passed());
  CHECK_CONTAINS(compare_with_f64(row, every_usage({}, DType::f32)).failure,
                 "scale 'x=[1,17]' (cpu f32, plain): output at [0, 16] is ");
}

TEST_CASE("a kernel that ignores strides, or overwrites where it should add, is reported") {
  const Row ignores{.name = "ignores",
                    .op =
                        [](const Case& c) {
                          const View x = c["x"];
                          return copy_of(c["x"].detach(View::dense(x.data, x.dtype, x.shape)));
                        },
                    .cases = {"x=[3,4]:frozen"}};
  CHECK_CONTAINS(compare_with_f64(ignores, every_usage({}, DType::f32)).failure, "padded): output");

  const Row overwrites{.name = "overwrites",
                       .op =
                           [](const Case& c) {
                             return record("copy", copy_of(c["x"]), {c["x"]},
                                           [](const Tensor& dy, Grads& dx) {
                                             dy.backend().copy(dy, dx[0].target());
                                           });
                           },
                       .cases = {"x=[3,4]"}};
  CHECK_CONTAINS(compare_with_f64(overwrites, every_usage({}, DType::f32)).failure,
                 "used twice): gradient of x");
}

TEST_CASE("a race times a right kernel, and reports a wrong one instead") {
  Row row = find_row("matmul");
  row.cases = {"a=[3,4] b=[4,5]"};
  row.bench = {"a=[3,7] b=[7,5]"};
  const auto pairs_only = [](const Case& c) {
    const int64_t even = c["a"].size(1) / 2 * 2;
    return matmul(slice(c["a"], 1, 0, even), slice(c["b"], 0, 0, even));
  };
  const auto by_sums = [](const Case& c) { return sum(reshape(c["a"], {3, -1, 1}) * c["b"], 1); };
  const Race result = race(row, {{"pairs only", pairs_only}, {"by sums", by_sums}}, {}, 0);
  CHECK_CONTAINS(result.verdict.failure, "pairs only: 'a=[3,7] b=[7,5]': output at [");
  CHECK_CONTAINS(result.table, "pairs only          WRONG on 'a=[3,7] b=[7,5]': output at [");
  CHECK(result.table.find("GFLOP/s", result.table.find("by sums")) != std::string::npos);
}

TEST_CASE("a pass counts the products or bytes that it needs") {
  const auto amounts = [](const char* name, const char* inputs) {
    std::vector<double> found;
    for (const Pass& pass : passes_of(inputs)) {
      found.push_back(Timer(find_row(name), inputs, {}, pass).amount());
    }
    return found;
  };
  CHECK(amounts("linear", "x=[2,3] weight=[5,3]:weight") == std::vector<double>{60, 60, 60});
  CHECK(amounts("matmul", "a=[2,3] b=[3,5]") == std::vector<double>{60, 120});
  CHECK(amounts("add", "a=[10] b=[10]:frozen") == std::vector<double>{120, 80});
  CHECK(amounts("relu", "x=[10]:frozen") == std::vector<double>{80});
}

TEST_CASE("an input that should be rejected and is not, is reported") {
  Row row = find_row("relu");
  row.rejects = {{"x=[2]", "too short"}};
  CHECK_CONTAINS(check_rejections(row).failure, "got: no error");
  CHECK_CONTAINS(test::message_of<InputError>([] { find_row("rellu"); }), " relu ");
}

}  // namespace ppap::table
