// Kernels against the CPU, in the layouts and at the sizes that the op table does not reach.
#include "autograd/ops.h"
#include "tests/cuda/support.h"

namespace ppap::test {
namespace {

using table::Case;
using table::Usage;
constexpr DType f32 = DType::f32, bf16 = DType::bf16;

/// Backend::matmul with any of its extras. The result is `out`, then the preactivation.
Tensor direct_matmul(const Case& c) {
  const Tensor a = c["a"], b = c.has("repeat") ? expand(c["b"], c.list("to")) : c["b"];
  const DType type = c.has("wide") ? wide(c.dtype()) : c.dtype();
  const Tensor addend = c["addend"] ? copy_of(c["addend"], type, c.device()) : Tensor();
  const Tensor out =
      c.has("in_place") ? addend : empty(a.shape().with(-1, b.size(-1)), type, c.device());
  const Tensor z = c.has("keep") ? empty_like(out) : Tensor();
  const math::Function activation = c.has("gelu") ? math::Gelu{} : math::Function{};
  out.backend().matmul({a, b, out, c["bias"], activation, z, c["scale"], addend});
  return z ? concat({out, z}, 0) : out;
}

/// Backend::attention both ways, on views whose rows are `gap` elements longer than their heads.
Tensor direct_attention(const Case& c) {
  const auto spaced = [&](const Tensor& x) {
    const Shape wider = x.shape().with(3, x.size(3) + c.integer("gap"));
    Tensor part = slice(full(wider, NAN, c.dtype(), c.device()), 3, c.integer("gap"), x.size(3));
    part.assign(x);
    return part;
  };
  const Tensor q = spaced(c["q"]), k = spaced(c["k"]), v = spaced(c["v"]), dout = spaced(c["dout"]);
  const Tensor out = spaced(q), dq = spaced(q), dk = spaced(k), dv = spaced(v);
  const Tensor log_sums = empty({q.size(0), q.size(2), q.size(1)}, wide(c.dtype()), c.device());
  const AttentionArgs args{q, k, v, out, log_sums};
  q.backend().attention(args);
  q.backend().attention_grad(args, dout, dq, dk, dv);
  return concat({out, dq, dk, dv}, 1);
}

}  // namespace

TEST_CASE("the PTX instructions lay out their registers as the kernels assume") {
  NEED_GPU();
  for (const std::string& name : cuda::misread_instructions()) FAIL_CHECK(name);
}

TEST_CASE("products take every layout and extra") {
  NEED_GPU();
  const table::Row row{
      .name = "Backend::matmul",
      .op = direct_matmul,
      .cases = {"a=[9,17]:frozen b=[17,24]:frozen bias=[24]:state wide",
                "a=[9,17]:frozen b=[17,24]:frozen bias=[24]:state gelu keep wide",
                "a=[9,17]:frozen b=[17,3]:frozen bias=[3]:state addend=[9,3]:frozen in_place",
                "a=[9,5]:frozen b=[5,16]:frozen bias=[16]:state addend=[9,16]:frozen in_place gelu",
                "a=[6,5]:frozen b=[5,7]:frozen scale=[3]:state addend=[6,7]:frozen in_place keep",
                "a=[3,5,785]:frozen b=[1,785,3]:frozen repeat to=(3,785,3) addend=[3,5,3]:frozen",
                "a=[2,1,1]:frozen b=[2,1,276]:frozen addend=[2,1,276]:frozen in_place wide"}};
  for (const bool library : {true, false}) {
    const Setting cublas(cuda::switches().cublas, library);
    CHECK_PASSES(on_gpu(row, {f32, bf16}, {Usage::plain, Usage::padded}));
  }
}

TEST_CASE("convolutions take the models' odd channel counts") {
  NEED_GPU();
  const auto ways = {Usage::plain, Usage::twice};
  CHECK_PASSES(on_gpu(
      row_with("conv_transpose2d", {"x=[1,2,2,785] filters=[785,4,4,3]:weight stride=2 padding=1",
                                    "x=[1,1,2,2065] filters=[2065,4,4,1]:weight stride=2 padding=1",
                                    "x=[2,3,2,8] filters=[8,2,2,5]:weight stride=2"}),
      {f32, bf16}, ways));
  CHECK_PASSES(on_gpu(row_with("conv2d", {"x=[2,3,3,276] filters=[3,3,3,276]:weight padding=1"}),
                      {f32, bf16}, ways));
}

TEST_CASE("flash attention holds at the edges of its chunks, tiles and blocks") {
  NEED_GPU();
  const Setting exact_memory(cuda::switches().cache, false);
  CHECK_PASSES(on_gpu(
      row_with("self_attention", {"qkv=[1,257,192] heads=1 causal", "qkv=[1,325,48] heads=1",
                                  "qkv=[2,64,48] heads=2 causal", "qkv=[1,97,288] heads=1",
                                  "qkv=[1,129,384] heads=1 causal", "qkv=[1,192,120] heads=1"}),
      {bf16}));
}

TEST_CASE("attention takes any strides and head size") {
  NEED_GPU();
  const table::Row row{
      .name = "Backend::attention",
      .op = direct_attention,
      .cases = {"q=[2,19,2,16]:frozen dout=[2,19,2,16]:frozen k=[2,35,2,16]:frozen "
                "v=[2,35,2,16]:frozen gap=8",
                "q=[2,19,2,16]:frozen dout=[2,19,2,16]:frozen k=[2,35,2,16]:frozen "
                "v=[2,35,2,16]:frozen gap=3",
                "q=[1,3,1,136]:frozen dout=[1,3,1,136]:frozen k=[1,5,1,136]:frozen "
                "v=[1,5,1,136]:frozen"},
      .roundings = 2};
  CHECK_PASSES(on_gpu(row, {f32, bf16}));
}

TEST_CASE("long sums are taken in bands") {
  NEED_GPU();
  CHECK_PASSES(
      on_gpu(row_with("mse_loss", {"prediction=[9,16392]:frozen target=[9,16392]:frozen"}), {f32}));
  CHECK_PASSES(on_gpu(row_with("batch_norm", {"x=[300,264] relu", "x=[1100,3]:shift=30"}), {f32}));
}

TEST_CASE("copies convert between any two types as the CPU's do") {
  NEED_GPU();
  const std::vector<double> values{0, 1, 2.5, 3.999, 100.51, 200, 1.00390625, 1.01171875, 1e-7, 77};
  const DType types[] = {f32, bf16, DType::f64, DType::f16, DType::u8, DType::i32, DType::i64};
  for (const DType from : types) {
    for (const DType to : types) {
      const auto converted = [&](Device device) {
        const Tensor x = copy_of(tensor_of(values, {2, 5}), from, device);
        return copy_of(transpose(x), to, device).values<double>();
      };
      CHECK_MESSAGE(converted(gpu) == converted(Device::cpu()), name_of(from), " to ", name_of(to));
    }
  }
  const std::vector<int64_t> large{(int64_t{1} << 60) + 1, -3};
  CHECK(copy_of(tensor_of(large, {2}, gpu)).values<int64_t>() == large);
}

TEST_CASE("f64 arithmetic is refused") {
  NEED_GPU();
  CHECK_CONTAINS(message_of([] { zeros({3}, DType::f64, gpu); }), "f32 or bf16");
}

}  // namespace ppap::test
