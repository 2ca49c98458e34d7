#include "autograd/engine.h"

#include <atomic>
#include <queue>
#include <unordered_map>
#include <utility>

#include "autograd/ops.h"
#include "autograd/profiler.h"

namespace ppap {

/// One recorded op, or a leaf.
struct Node : History {
  Node(const char* op, const Tensor& result)
      : op(op), shape(result.shape()), dtype(result.dtype()), device(result.device()) {}
  ~Node() override;

  const char* op;
  Shape shape;
  DType dtype;  // of the gradient
  Device device;
  bool is_leaf = false;
  uint64_t order = next_order++;  // an op is always recorded after its inputs

  std::vector<std::shared_ptr<Node>> inputs;  // null where no gradient is wanted
  std::vector<std::pair<std::weak_ptr<Storage>, int64_t>> versions;
  Backward backward;

  Tensor gradient;
  Tensor home;  // where a leaf keeps its gradient, if it was told
  std::function<void()> on_ready;

  static inline std::atomic<uint64_t> next_order = 0;
};

// Unlinks in a loop, since recursion would overflow the stack on a long chain.
Node::~Node() {
  while (!inputs.empty()) {
    const std::shared_ptr<Node> input = std::move(inputs.back());
    inputs.pop_back();
    if (input.use_count() != 1) continue;
    inputs.append_range(input->inputs);
    input->inputs.clear();
  }
}

namespace {

thread_local bool recording = true, recomputing = false;

/// Sets a flag until the end of the scope.
struct Setting {
  Setting(bool& flag, bool value) : flag(flag), before(std::exchange(flag, value)) {}
  Setting(const Setting&) = delete;
  ~Setting() { flag = before; }
  bool& flag;
  bool before;
};

std::shared_ptr<Node> node_of(const Tensor& x) {
  return std::static_pointer_cast<Node>(x.history());
}

Node& leaf_node(const Tensor& x, const char* caller) {
  const auto node = node_of(x);
  if (!node || !node->is_leaf) fail("{}: {} is not a leaf", caller, x.describe());
  return *node;
}

Tensor make_node(const char* op, const Tensor& result, const std::vector<Tensor>& inputs,
                 Backward backward) {
  auto node = std::make_shared<Node>(op, result);
  for (const Tensor& input : inputs) {
    node->inputs.push_back(input.requires_grad() ? node_of(input) : nullptr);
    if (input)
      node->versions.emplace_back(input.storage().weak_from_this(), input.storage().version);
  }
  node->backward = std::move(backward);
  return result.with_history(std::move(node));
}

/// Every node under `root`, with the number of times that it is an input.
std::unordered_map<const Node*, int> count_uses(const Node& root) {
  std::unordered_map<const Node*, int> uses{{&root, 0}};
  for (std::vector<const Node*> unvisited{&root}; !unvisited.empty();) {
    const Node* node = unvisited.back();
    unvisited.pop_back();
    for (const auto& input : node->inputs) {
      if (input && uses[input.get()]++ == 0) unvisited.push_back(input.get());
    }
  }
  return uses;
}

/// Passes a node's gradient to its inputs, and frees what it saved.
void propagate(Node& node) {
  require(node.backward != nullptr,
          "backward: the graph through {} was freed by an earlier backward pass", node.op);
  const Backward backward = std::exchange(node.backward, nullptr);
  const Tensor dy = std::exchange(node.gradient, {});
  if (!dy) return;
  for (const auto& [weak, version] : node.versions) {
    const auto storage = weak.lock();
    require(!storage || storage->version == version,
            "backward: an input of {} was overwritten after the forward pass", node.op);
  }
  Grads dx;
  for (const auto& input : node.inputs) dx.emplace_back(input.get());
  Profiler::as_one(node.op, true, node.shape, [&] { backward(dy, dx); });
  for (size_t i = 0; i < dx.size(); ++i) {
    require(!dx[i] || dx[i].touched(), "backward: {} gave no gradient to its input {}", node.op, i);
  }
}

}  // namespace

void Slot::add(const Tensor& gradient) {
  if (!node_) return;
  touched_ = true;
  const Shape& shape = node_->shape;
  require(broadcast(gradient.shape(), shape, "backward") == gradient.shape(),
          "backward: a gradient of shape {} does not fit an input of shape {}", gradient.shape(),
          shape);
  Tensor part = gradient.detach();
  for (int axis = -part.rank(); axis < 0; ++axis) {
    const bool stretched = axis < -shape.rank() || shape[axis] == 1;
    if (stretched && part.size(axis) > 1) part = sum(part, axis, true);
  }
  if (part.rank() != shape.rank()) part = reshape(part, shape);
  if (part.device() != node_->device) part = copy_of(part, part.dtype(), node_->device);

  // A first gradient is kept as it is, even if strided or shared: most are only ever read.
  if (!node_->gradient && !node_->is_leaf && part.dtype() == node_->dtype) {
    node_->gradient = part;
  } else if (!node_->gradient || node_->is_leaf || node_->gradient.is_unique()) {
    const Target out = target();
    node_->gradient.backend().map({.a = part.view(), .out = out});
  } else {
    const Tensor earlier =
        std::exchange(node_->gradient, empty(shape, node_->dtype, node_->device));
    earlier.backend().map(
        {math::Add{}, math::Part::value, earlier.view(), part.view(), 0.0, node_->gradient.view()});
  }
}

Target Slot::target() {
  if (!node_) return {};
  touched_ = true;
  Tensor& gradient = node_->gradient;
  if (!gradient) {
    gradient = node_->home ? node_->home : empty(node_->shape, node_->dtype, node_->device);
    return gradient.view();
  }
  if (!node_->is_leaf && !(gradient.is_unique() && gradient.is_dense()))
    gradient = copy_of(gradient);
  return {gradient.view().reshaped(node_->shape), true};
}

View Slot::zeroed_target() {
  const Target out = target();
  if (out && !out.add) node_->gradient.backend().map({.out = out});
  return out;
}

bool needs_grad(const Tensor& x) { return recording && x.requires_grad(); }

Tensor record(const char* op, const Tensor& result, const std::vector<Tensor>& inputs,
              Backward backward) {
  Profiler::end_forward(op, result, inputs);
  for (const Tensor& input : inputs) {
    if (!needs_grad(input)) continue;
    require(is_real(result.dtype()), "{}: a result of type {} cannot carry a gradient", op,
            name_of(result.dtype()));
    return make_node(op, result, inputs, std::move(backward));
  }
  return result.detach();
}

NoGrad::NoGrad() : was_recording_(std::exchange(recording, false)) {}
NoGrad::~NoGrad() { recording = was_recording_; }

Tensor leaf(const Tensor& x) {
  if (!x || !is_real(x.dtype())) fail("leaf: needs a real tensor, got {}", x.describe());
  auto node = std::make_shared<Node>("leaf", x);
  node->is_leaf = true;
  node->dtype = wide(x.dtype());
  return x.with_history(std::move(node));
}

Tensor grad(const Tensor& leaf) { return leaf_node(leaf, "grad").gradient; }

void clear_grad(const Tensor& leaf) { leaf_node(leaf, "clear_grad").gradient = {}; }

void keep_grad_in(const Tensor& leaf, const Tensor& memory) {
  Node& node = leaf_node(leaf, "keep_grad_in");
  if (!memory.is_dense() || memory.shape() != node.shape || memory.dtype() != node.dtype ||
      memory.device() != node.device) {
    fail("keep_grad_in: {} cannot hold the gradient of {}", memory.describe(), leaf.describe());
  }
  node.home = memory.detach();
  if (node.gradient) node.home.assign(std::exchange(node.gradient, node.home));
}

void on_grad_ready(const Tensor& leaf, std::function<void()> hook) {
  leaf_node(leaf, "on_grad_ready").on_ready = std::move(hook);
}

void backward(const Tensor& result, const Tensor& seed) {
  require(result.requires_grad(), "backward: the result depends on nothing that wants a gradient");
  require(seed ? seed.shape() == result.shape() : result.size() == 1,
          "backward: a result of shape {} needs a seed of that shape", result.shape());
  const NoGrad no_grad;
  const std::shared_ptr<Node> root = node_of(result);

  auto waiting_for = count_uses(*root);

  // Latest first, which frees memory in the reverse order of its use and fixes the order of sums.
  std::priority_queue<std::pair<uint64_t, std::shared_ptr<Node>>> ready;
  const auto make_ready = [&](const std::shared_ptr<Node>& node) {
    if (!node->is_leaf) return ready.emplace(node->order, node);
    if (node->on_ready) node->on_ready();
  };
  Slot(root.get()).add(seed ? seed : full(result.shape(), 1, root->dtype, root->device));
  make_ready(root);
  while (!ready.empty()) {
    const std::shared_ptr<Node> node = ready.top().second;
    ready.pop();
    propagate(*node);
    for (const auto& input : std::exchange(node->inputs, {})) {
      if (input && --waiting_for[input.get()] == 0) make_ready(input);
    }
  }
}

std::string graphviz(const Tensor& result) {
  require(result.requires_grad(), "graphviz: the result has no history");
  std::map<uint64_t, const Node*> nodes;
  for (const auto& [node, uses] : count_uses(*node_of(result))) nodes[node->order] = node;
  std::string text = "digraph {\n";
  for (const auto& [order, node] : nodes) {
    text += fmt::format("  {} [label=\"{}\\n{}\", shape={}];\n", order, node->op, node->shape,
                        node->is_leaf ? "ellipse" : "box");
    for (const auto& input : node->inputs) {
      if (input) text += fmt::format("  {} -> {};\n", input->order, order);
    }
  }
  return text + "}\n";
}

Tensor recompute(const std::function<Tensor(const Tensor&)>& block, const Tensor& x) {
  if (!recording) return block(x);
  // Recording the first run is how we learn whether the block's weights want gradients.
  Tensor first = block(x.detach());
  if (!first.requires_grad() && !x.requires_grad()) return first;
  return make_node("recompute", first, {x}, [block, x = x.detach()](const Tensor& dy, Grads& dx) {
    // Not a leaf, whose gradient would be widened.
    Tensor dinput;
    const Tensor input =
        !dx[0] ? x : make_node("recompute", x, {}, [&](const Tensor& d, Grads&) { dinput = d; });
    Tensor again;
    {
      const Setting record(recording, true), second_run(recomputing, true);
      again = block(input);
    }
    if (again.requires_grad()) backward(again, dy);
    dinput ? dx[0].add(dinput) : dx[0].add_nothing();
  });
}

bool is_recomputing() { return recomputing; }

}  // namespace ppap
