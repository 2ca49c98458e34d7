// Rows for normalisation and attention.
#include "autograd/table/rows.h"

namespace ppap::table {
namespace {

Row along_rows(const char* name, Tensor (*op)(const Tensor&)) {
  return {.name = name,
          .op = [op](const Case& c) { return op(c["x"]); },
          .cases = {"x=[2,3,67]", "x=[3,1]", "x=[5,257]:scale=3:shift=-90", "x=[2,4101]",
                    "x=[300,5]:shift=90"},
          .rejects = {{"x=[]", "axis"}},
          .bench = {"x=[24672,257]"}};
}

/// The line gives x, perhaps a residual, and options. The rest follows from the channel count.
Op build_batch_norm(Case& made) {
  const Shape channels{made.integer("channels", made["x"].size(-1))};
  const auto vector = [&](const char* name, const char* marks, bool learned) {
    const Tensor values =
        copy_of(made.draw(name, channels, marks), wide(made.dtype()), made.device());
    Tensor result = learned ? leaf(values) : values;
    made.adopt(name, result);
    return result;
  };
  const Tensor scale = vector("scale", "", !made.has("frozen"));
  const Tensor shift = vector("shift", "", !made.has("frozen"));
  const Tensor mean = vector("mean", "", false), variance = vector("variance", "positive", false);
  return [=](const Case& c) {
    return batch_norm(c["x"], scale, shift,
                      {.running_mean = mean,
                       .running_variance = variance,
                       .training = !c.has("eval"),
                       .relu = c.has("relu"),
                       .residual = c.has("skip") ? c["x"] : c["residual"],
                       .momentum = c.number("momentum", 0.1),
                       .epsilon = c.number("epsilon", 1e-5)});
  };
}

/// Two products forward. Four backward: a fifth, to get the scores back, is not counted.
Flops attention_flops(const Tensor& output, int64_t keys) {
  return {4.0 * output.size() * keys, 8.0 * output.size() * keys};
}

}  // namespace

std::vector<Row> norm_rows() {
  return {
      along_rows("softmax", softmax),
      along_rows("log_softmax", log_softmax),
      along_rows("unit", unit),
      {.name = "layer_norm",
       .op =
           [](const Case& c) {
             const Tensor y = layer_norm(c["x"], c["scale"], c["shift"], c.number("epsilon", 1e-5));
             return c.has("skip") ? y + c["x"] : y;
           },
       .cases = {"x=[2,3,7] scale=[7]:wide shift=[7]:wide",
                 "x=[3,67]:shift=20 scale=[67]:wide shift=[67]:wide epsilon=0.1",
                 "x=[2,257,64] scale=[64]:wide shift=[64]:wide skip",
                 "x=[5,768] scale=[768]:wide shift=[768]:wide",
                 "x=[2,4101] scale=[4101]:wide shift=[4101]:wide"},
       .rejects = {{"x=[2,3] scale=[4]:wide shift=[3]:wide", "layer_norm"}},
       .bench = {"x=[2056,768] scale=[768]:wide shift=[768]:wide"}},
      {.name = "batch_norm",
       .build = build_batch_norm,
       .cases = {"x=[2,3,5,3]", "x=[2,3,5,8] relu", "x=[2,3,5,21] residual=[2,3,5,21]",
                 "x=[3,7,70] residual=[3,7,70] relu momentum=0.3 epsilon=0.01",
                 "x=[5,16] skip relu", "x=[3,40,37,8]:shift=3 relu", "x=[4101,1]", "x=[9,2050]",
                 "x=[2,3,5,64] frozen relu", "x=[2,3,5,21] eval", "x=[1,8] eval relu",
                 "x=[2,3,5,32] residual=[2,3,5,32] eval relu"},
       .rejects = {{"x=[2,3] channels=4", "batch_norm"}, {"x=[2,3] residual=[3,3]", "batch_norm"}},
       .bench = {"x=[8,64,64,256] residual=[8,64,64,256] relu", "x=[16,64,64,8] relu",
                 "x=[16,32,32,64] relu"}},
  };
}

std::vector<Row> attention_rows() {
  return {
      {.name = "attention",
       .op =
           [](const Case& c) {
             return attention(c["q"], c["k"], c["v"] ? c["v"] : c["k"], c.integer("heads"),
                              c.has("causal"));
           },
       .cases = {"q=[2,3,8] k=[2,5,8] v=[2,5,8] heads=2",
                 "q=[2,34,64] k=[2,257,64] v=[2,257,64] heads=1",
                 "q=[2,70,48] k=[2,17,48] v=[2,17,48] heads=3",
                 "q=[2,1,192] k=[2,65,192] v=[2,65,192] heads=2",
                 "q=[1,19,128] k=[1,33,128] v=[1,33,128] heads=1",
                 "q=[2,13,15] k=[2,13,15] v=[2,13,15] heads=3 causal",
                 "q=[3,5,32] k=[3,1,32] v=[3,1,32] heads=1", "q=[2,5,32] k=[2,9,32] heads=2",
                 "q=[1,9,16]:scale=6 k=[1,600,16] v=[1,600,16] heads=1"},
       .rejects = {{"q=[1,2,8] k=[1,3,8] v=[1,3,8] heads=3", "3 heads do not divide a width of 8"},
                   {"q=[1,2,8] k=[1,3,8] v=[1,4,8] heads=2", "[1, 3, 8] and [1, 4, 8]"},
                   {"q=[1,2,8] k=[1,3,8] v=[1,3,8] heads=2 causal", "as many queries as keys"}},
       .bench = {"q=[8,34,512] k=[8,257,512] v=[8,257,512] heads=8"},
       .flops = [](const Case& c, const Tensor& y) { return attention_flops(y, c["k"].size(1)); },
       .roundings = 2},
      {.name = "self_attention",
       .op =
           [](const Case& c) {
             return self_attention(c["qkv"], c.integer("heads"), c.has("causal"));
           },
       .cases = {"qkv=[2,5,24] heads=2", "qkv=[1,257,192] heads=1", "qkv=[2,65,96] heads=2",
                 "qkv=[3,13,384] heads=2 causal", "qkv=[2,77,48] heads=1 causal",
                 "qkv=[1,131,96] heads=1 causal", "qkv=[2,1,48] heads=1 causal"},
       .rejects = {{"qkv=[1,2,8] heads=1", "self_attention: needs [B, S, 3 width]"},
                   {"qkv=[1,2,24] heads=0", "0 heads"}},
       .bench = {"qkv=[8,257,2304] heads=12", "qkv=[1,257,2304] heads=12",
                 "qkv=[16,65,768] heads=4"},
       .flops = [](const Case&, const Tensor& y) { return attention_flops(y, y.size(1)); },
       .roundings = 2},
  };
}

}  // namespace ppap::table
