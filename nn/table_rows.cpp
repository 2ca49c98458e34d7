// The op table's rows for layers, losses and optimisers. See autograd/table/table.h.
#include "nn/table_rows.h"

#include "autograd/table/rows.h"
#include "nn/losses.h"
#include "nn/optimizer.h"
#include "nn/transformer.h"

namespace ppap::table {
namespace {

template <class Layer>
Op applied_to_x(Layer made) {
  return [made = std::move(made)](const Case& c) { return made(c["x"]); };
}

int64_t width_of(const Case& c) { return c["x"].size(-1); }

ConvOptions conv_options(const Case& c) {
  return {c.integer("kernel", 1), c.integer("stride", 1), c.integer("padding"), c.has("bias")};
}

/// One step for each entry along the first axis of "gradients". A matrix and a vector in another
/// group both start as "start". Gives the master weights, then the working ones.
Tensor optimise(const Case& c, OptimizerOptions::Rule rule) {
  Params params(c.device(), c.dtype());
  const Init start = Init::given(copy_of(c["start"], wide(c.dtype()), Device::cpu()));
  const Tensor matrix = params.root().weight("matrix", c["start"].shape(), start);
  const Tensor other = params.root().parameter("other", c["start"].shape(), start);
  Optimizer optimizer(params, {.rule = rule,
                               .weight_decay = c.number("decay"),
                               .max_norm = c.number("max_norm", INFINITY),
                               .group = [](const Parameter& parameter, Group& group) {
                                 if (parameter.name == "other") group = {.rate_factor = 0.5};
                               }});
  for (int step = 0; step < c["gradients"].size(0); ++step) {
    const Tensor slope =
        select(c["gradients"], 0, step) * (c.number("broken", -1) == step ? NAN : 1);
    backward(sum(matrix * slope) - sum(other * slope));
    optimizer.step(0.5 / (step + 1));
  }
  return concat({params["matrix"].master.detach(), other.detach(), matrix.detach()}, 0);
}

Row optimiser(const char* name, OptimizerOptions::Rule rule) {
  return {.name = name,
          .op = [rule](const Case& c) { return optimise(c, rule); },
          .cases = {"start=[3,7]:frozen gradients=[3,3,7]:frozen decay=0.1",
                    "start=[3,7]:frozen gradients=[3,3,7]:frozen max_norm=6.5",
                    "start=[3,7]:frozen gradients=[3,3,7]:frozen broken=2",
                    "start=[3,5501]:frozen gradients=[2,3,5501]:frozen decay=0.1"}};
}

}  // namespace

std::function<Op(Case&)> layer(Op (*make)(const Scope&, const Case&)) {
  return [make](Case& made) -> Op {
    const auto params = std::make_shared<Params>(made.device(), made.dtype());
    params->training = !made.has("eval");
    const Op op = make(params->root(), made);
    Source weights;
    for (const auto& [name, weight] : params->state()) {
      const char* marks = weight.rank() > 1 ? "weight" : "scale=0.5";
      if (weight.rank() == 1 && !name.ends_with("bias")) marks = "positive";
      weights.tensors[name] =
          is_real(weight.dtype()) ? made.draw(name, weight.shape(), marks) : copy_of(weight);
    }
    params->load(weights);
    for (const Parameter& parameter : params->all()) made.adopt(parameter.name, parameter.value);
    return [params, op](const Case& c) { return op(c); };
  };
}

std::vector<Row> layer_rows() {
  return {
      {.name = "Linear",
       .build = layer([](const Scope& scope, const Case& c) {
         return applied_to_x(Linear(scope, width_of(c), 9, {.bias = c.has("bias")}));
       }),
       .cases = {"x=[2,3,7] bias", "x=[5,7]:wide"}},
      {.name = "Embedding",
       .build = layer(
           [](const Scope& scope, const Case&) { return applied_to_x(Embedding(scope, 7, 5)); }),
       .cases = {"x=[2,9]:below=7"}},
      {.name = "LayerNorm",
       .build = layer([](const Scope& scope, const Case& c) {
         return applied_to_x(LayerNorm(scope, width_of(c)));
       }),
       .cases = {"x=[2,3,19]"}},
      {.name = "BatchNorm",
       .build = layer([](const Scope& scope, const Case& made) -> Op {
         return [norm = BatchNorm(scope, width_of(made))](const Case& c) {
           return c.has("relu") ? norm.relu(c["x"], c["residual"]) : norm(c["x"]);
         };
       }),
       .cases = {"x=[2,3,3,5]", "x=[2,3,3,5] residual=[2,3,3,5] relu", "x=[2,3,3,5] eval"}},
      {.name = "Conv2d",
       .build = layer([](const Scope& scope, const Case& c) {
         return applied_to_x(Conv2d(scope, width_of(c), 5, conv_options(c)));
       }),
       .cases = {"x=[2,5,7,3] kernel=3 stride=2 padding=1 bias", "x=[2,3,3,8] bias",
                 "x=[2,3,3,8]"}},
      {.name = "ConvTranspose2d",
       .build = layer([](const Scope& scope, const Case& c) {
         return applied_to_x(ConvTranspose2d(scope, width_of(c), 5, conv_options(c)));
       }),
       .cases = {"x=[2,3,4,3] kernel=4 stride=2 padding=1 bias", "x=[2,3,3,8] kernel=2"}},
      {.name = "dropout",
       .build = layer([](const Scope& scope, const Case&) -> Op {
         return [scope](const Case& c) { return dropout(scope, c["x"], 0.3); };
       }),
       .cases = {"x=[3,5,7]", "x=[3,5,7] eval"}},
      {.name = "drop_path",
       .build = layer([](const Scope& scope, const Case&) -> Op {
         return
             [scope](const Case& c) { return c["x"] * drop_path_scale(scope, width_of(c), 0.4); };
       }),
       .cases = {"x=[37]"}},
      {.name = "sample_gaussian",
       .build = layer([](const Scope& scope, const Case&) -> Op {
         return [scope](const Case& c) { return sample_gaussian(scope, c["mean"], c["lv"]); };
       }),
       .cases = {"mean=[5,7] lv=[3,5,7]"}},
      {.name = "Mlp",
       .build = layer([](const Scope& scope, const Case& c) {
         return applied_to_x(Mlp(scope, width_of(c), activation_of(c)));
       }),
       .cases = {"x=[2,3,6] quick_gelu", "x=[5,9] gelu"},
       .roundings = 2},
      {.name = "SelfAttention",
       .build = layer([](const Scope& scope, const Case& made) -> Op {
         return [attend = SelfAttention(scope, width_of(made), 2)](const Case& c) {
           return attend(c["x"], c.has("causal"));
         };
       }),
       .cases = {"x=[2,5,8]", "x=[3,13,32] causal"},
       .roundings = 2},
      {.name = "CrossAttention",
       .build = layer([](const Scope& scope, const Case& made) -> Op {
         const CrossAttention attend(scope, width_of(made), 2, {.output_width = 5});
         return [attend](const Case& c) { return attend(c["x"], c["memory"]); };
       }),
       .cases = {"x=[2,3,8] memory=[2,5,8]", "x=[1,6,32] memory=[3,17,32]"},
       .roundings = 2},
      {.name = "Transformer",
       .build = layer([](const Scope& scope, const Case& c) {
         return applied_to_x(Transformer(scope, {.width = width_of(c),
                                                 .depth = c.integer("depth"),
                                                 .heads = 2,
                                                 .activation = activation_of(c),
                                                 .causal = c.has("causal"),
                                                 .drop_path = c.number("drop_path"),
                                                 .recompute = c.has("recompute"),
                                                 .frozen_blocks = c.integer("frozen")}));
       }),
       .cases = {"x=[2,9,16] depth=1 gelu causal", "x=[5,7,32] depth=2 quick_gelu drop_path=0.4",
                 "x=[5,7,32] depth=2 quick_gelu drop_path=0.4 recompute frozen=1"},
       .roundings = 4},
  };
}

std::vector<Row> training_rows() {
  return {
      {.name = "mse_loss",
       .op = [](const Case& c) { return mse_loss(c["prediction"], c["target"]); },
       .cases = {"prediction=[2,5,7] target=[2,5,7]:wide", "prediction=[3,4101] target=[3,4101]"},
       .rejects = {{"prediction=[2,3] target=[3]", "mse_loss: shapes [2, 3] and [3] differ"}},
       .bench = {"prediction=[64,64,64,17] target=[64,64,64,17]:wide:frozen"}},
      {.name = "one_hot",
       .op = [](const Case& c) { return one_hot(c["labels"], 7, c.dtype()); },
       .cases = {"labels=[3,5]:below=7"},
       .rejects = {{"labels=[3]", "one_hot: needs i32 labels"}}},
      {.name = "cross_entropy",
       .op = [](const Case& c) { return cross_entropy(c["logits"], c["labels"]); },
       .cases = {"logits=[2,3,7]:scale=3 labels=[2,3]:below=7",
                 "logits=[5,1000] labels=[5]:below=1000"},
       .rejects = {{"logits=[2,7] labels=[3]:below=7", "do not fit labels of shape [3]"},
                   {"logits=[1,7] labels=[1]:below=1:shift=7", "label 7 is not one of 7 classes"}}},
      {.name = "gaussian_kl",
       .op = [](const Case& c) { return gaussian_kl(c["mean"], c["lv"]); },
       .cases = {"mean=[5,7] lv=[3,5,7]"}},
      optimiser("adamw", OptimizerOptions::Rule::adamw),
      optimiser("sgd", OptimizerOptions::Rule::sgd),
  };
}

}  // namespace ppap::table
