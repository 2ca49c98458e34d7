// Rows for matrix products and image ops. Their sizes cross the edges of vectors, register tiles
// and cache blocks.
#include "autograd/table/rows.h"

namespace ppap::table {
namespace {

/// The gradient of each factor costs as much as the product.
Flops product_flops(double multiplications, const Tensor& a, const Tensor& b) {
  return {2 * multiplications, 2 * multiplications * (a.requires_grad() + b.requires_grad())};
}

Window window_of(const Case& c) { return {c.integer("stride", 1), c.integer("padding")}; }

Tensor run_linear(const Case& c) {
  return linear(c["x"], c["weight"], c["bias"],
                {.activation = activation_of(c),
                 .sample_scale = c["scale"],
                 .residual = c.has("skip") ? c["x"] : c["residual"]});
}

Flops linear_flops(const Case& c, const Tensor& y) {
  return product_flops(y.size() * c["x"].size(-1), c["x"], c["weight"]);
}

Row pooling(const char* name, Tensor (*op)(const Tensor&, int)) {
  return {
      .name = name,
      .op = [op](const Case& c) { return op(c["x"], c.integer("size")); },
      .cases = {"x=[2,6,10,21] size=2", "x=[3,9,3,8] size=3", "x=[2,3,3,70] size=1",
                "x=[2,8,8,3] size=8"},
      .rejects = {{"x=[1,5,4,2] size=2", "pool: size 2 does not divide the sides of [1, 5, 4, 2]"},
                  {"x=[1,4,4,2] size=0", "size 0 does not divide"}},
      .bench = {"x=[8,128,128,64] size=2"}};
}

}  // namespace

math::Function activation_of(const Case& c) {
  if (c.has("relu")) return math::Relu{};
  if (c.has("gelu")) return math::Gelu{};
  if (c.has("quick_gelu")) return math::QuickGelu{};
  if (c.has("sigmoid")) return math::Sigmoid{};
  return math::Identity{};
}

std::vector<Row> matmul_rows() {
  return {
      {.name = "matmul",
       .op =
           [](const Case& c) { return matmul(c["a"], c.has("gram") ? transpose(c["a"]) : c["b"]); },
       .cases = {"a=[5,7] b=[7,3]", "a=[1,1] b=[1,1]", "a=[2,3,13,33] b=[33,17]",
                 "a=[2,3,13,33] b=[2,3,33,17]", "a=[3,64,32] b=[3,32,40]", "a=[3,1,9] b=[3,9,70]",
                 "a=[3,19,1] b=[3,1,5]", "a=[2,9,21] gram", "a=[7,35]:wide b=[35,9]",
                 "a=[2,3,4101] b=[2,4101,2]"},
       .rejects = {{"a=[2,3] b=[4,5]", "matmul: shapes [2, 3] and [4, 5] do not multiply"},
                   {"a=[2,2,3] b=[3,3,5]", "do not multiply"},
                   {"a=[3] b=[3]", "needs at least 2 axes"}},
       .bench = {"a=[2048,2048] b=[2048,2048]", "a=[8,256,512] b=[8,512,34]"},
       .flops =
           [](const Case& c, const Tensor& y) {
             return product_flops(y.size() * c["a"].size(-1), c["a"], c["b"]);
           }},
      {.name = "linear",
       .op = run_linear,
       .cases = {"x=[2,3,5] weight=[7,5]:weight bias=[7]:wide", "x=[1,65] weight=[200,65]:weight",
                 "x=[37,33] weight=[1,33]:weight bias=[1]:wide", "x=[13,1] weight=[17,1]:weight",
                 "x=[2,35,47] weight=[70,47]:weight bias=[70]:wide",
                 "x=[7,4101] weight=[17,4101]:weight bias=[17]:wide",
                 "x=[4101,9] weight=[5,9]:weight bias=[5]:wide", "x=[5,9] weight=[4101,9]:weight",
                 "x=[257,64] weight=[128,64]:weight", "x=[3,16]:wide weight=[24,16]:weight"},
       .rejects = {{"x=[2,3] weight=[4,5]",
                    "linear: an input of shape [2, 3] does not fit a weight"},
                   {"x=[2,3] weight=[4,3] bias=[3]:wide", "bias"}},
       // ViT-B at batch 8 and 1
       .bench = {"x=[2056,768] weight=[2304,768]:weight", "x=[2056,768] weight=[768,768]:weight",
                 "x=[2056,768] weight=[3072,768]:weight", "x=[2056,3072] weight=[768,3072]:weight",
                 "x=[257,768] weight=[3072,768]:weight"},
       .flops = linear_flops},
      {.name = "linear_epilogue",
       .op = run_linear,
       .cases = {"x=[3,5,9] weight=[17,9]:weight bias=[17]:wide relu",
                 "x=[3,5,9] weight=[70,9]:weight bias=[70]:wide gelu",
                 "x=[2,67,16] weight=[64,16]:weight bias=[64]:wide quick_gelu",
                 "x=[3,5,9] weight=[17,9]:weight sigmoid",
                 "x=[3,5,9] weight=[17,9]:weight residual=[3,5,17]",
                 "x=[3,5,9] weight=[17,9]:weight scale=[3]:wide:frozen",
                 "x=[3,7,16] weight=[16,16]:weight bias=[16]:wide skip",
                 "x=[3,37,8] weight=[72,8]:weight bias=[72]:wide scale=[3]:wide:frozen "
                 "residual=[3,37,72]",
                 "x=[3,3,4101] weight=[19,4101]:weight bias=[19]:wide quick_gelu "
                 "scale=[3]:wide:frozen residual=[3,3,19]"},
       .rejects = {{"x=[2,3] weight=[4,3] residual=[2,3]", "residual"},
                   {"x=[2,3] weight=[4,3] scale=[3]:wide:frozen", "sample_scale"},
                   {"x=[2,3] weight=[4,3] scale=[2]:wide", "sample_scale can have no gradient"}},
       .bench = {"x=[8,257,768] weight=[3072,768]:weight bias=[3072]:wide quick_gelu",
                 "x=[8,257,3072] weight=[768,3072]:weight bias=[768]:wide scale=[8]:wide:frozen "
                 "residual=[8,257,768]"},
       .flops = linear_flops},
  };
}

std::vector<Row> image_rows() {
  return {
      {.name = "conv2d",
       .op = [](const Case& c) { return conv2d(c["x"], c["filters"], window_of(c)); },
       .cases = {"x=[2,5,7,3] filters=[4,3,3,3]:weight padding=1",
                 "x=[2,13,10,3] filters=[8,3,3,3]:weight stride=2 padding=1",
                 "x=[2,9,11,8] filters=[21,3,3,8]:weight padding=1",
                 "x=[3,6,5,21] filters=[70,3,3,21]:weight",
                 "x=[2,8,8,16] filters=[32,3,3,16]:weight stride=2 padding=1",
                 "x=[2,5,7,21] filters=[17,1,1,21]:weight",
                 "x=[2,7,6,8] filters=[5,1,1,8]:weight stride=2",
                 "x=[2,32,48,3] filters=[24,16,16,3]:weight stride=16",
                 "x=[2,30,29,3] filters=[9,14,14,3]:weight stride=14",
                 "x=[2,6,7,2] filters=[3,2,5,2]:weight stride=3 padding=2",
                 "x=[2,1,1,8]:wide filters=[8,3,3,8]:weight padding=1",
                 "x=[1,3,2,459] filters=[3,3,3,459]:weight padding=1",
                 "x=[3,40,37,8] filters=[8,3,3,8]:weight padding=1"},
       .rejects = {{"x=[1,4,4,3] filters=[2,3,3,4]",
                    "conv2d: images of shape [1, 4, 4, 3] do not fit"},
                   {"x=[1,2,2,3] filters=[2,3,3,3]", "are larger than images"},
                   {"x=[1,4,4,3] filters=[2,3,3,3] stride=0", "needs a stride of 1 or more"},
                   {"x=[4,4,3] filters=[2,3,3,3]", "needs images [B, H, W, C]"}},
       // RN50 at batch 8, ViT-B's patches, and the tiny ResNet at batch 16
       .bench = {"x=[8,64,64,64] filters=[64,3,3,64]:weight padding=1",
                 "x=[8,16,16,256] filters=[256,3,3,256]:weight padding=1",
                 "x=[8,64,64,64] filters=[256,1,1,64]:weight",
                 "x=[8,256,256,3] filters=[768,16,16,3]:weight stride=16",
                 "x=[16,128,128,3] filters=[8,3,3,3]:weight stride=2 padding=1",
                 "x=[16,64,64,8] filters=[16,3,3,8]:weight padding=1",
                 "x=[16,32,32,16] filters=[16,3,3,16]:weight padding=1",
                 "x=[16,16,16,32] filters=[32,3,3,32]:weight padding=1"},
       .flops =
           [](const Case& c, const Tensor& y) {
             return product_flops(y.size() * c["filters"].shape().product(1), c["x"], c["filters"]);
           }},
      {.name = "conv_transpose2d",
       .op = [](const Case& c) { return conv_transpose2d(c["x"], c["filters"], window_of(c)); },
       .cases = {"x=[2,3,5,3] filters=[3,4,4,5]:weight stride=2 padding=1",
                 "x=[2,8,8,21] filters=[21,4,4,21]:weight stride=2 padding=1",
                 "x=[3,4,4,70] filters=[70,4,4,32]:weight stride=2 padding=1",
                 "x=[2,1,1,8] filters=[8,4,4,8]:weight stride=2 padding=1",
                 "x=[2,4,3,8] filters=[8,3,3,3]:weight",
                 "x=[2,3,3,5] filters=[5,2,2,7]:weight stride=3"},
       .rejects = {{"x=[1,4,4,3] filters=[2,4,4,3]", "do not fit filters of shape [2, 4, 4, 3]"},
                   {"x=[1,1,1,3] filters=[3,2,2,3] padding=1", "padding 1 leaves nothing"}},
       // The heads of ViT-B and of the tiny ResNet
       .bench = {"x=[8,16,16,785] filters=[785,4,4,256]:weight stride=2 padding=1",
                 "x=[8,32,32,256] filters=[256,4,4,256]:weight stride=2 padding=1",
                 "x=[16,16,16,64] filters=[64,4,4,64]:weight stride=2 padding=1"},
       .flops =
           [](const Case& c, const Tensor&) {
             return product_flops(c["x"].size() * c["filters"].shape().product(1), c["x"],
                                  c["filters"]);
           }},
      pooling("average_pool", average_pool),
      pooling("max_pool", max_pool),
      {.name = "interpolate",
       .op =
           [](const Case& c) {
             return interpolate(c["x"], c.integer("height"), c.integer("width"));
           },
       .cases = {"x=[2,3,5,7] height=8 width=6", "x=[2,14,9,3] height=5 width=4",
                 "x=[1,1,1,2] height=3 width=1"},
       .rejects = {{"x=[3,3,2] height=2 width=2", "interpolate: needs images"},
                   {"x=[1,3,3,2] height=0 width=2", "cannot resize to 0 x 2"}}},
  };
}

}  // namespace ppap::table
