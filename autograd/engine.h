// Reverse-mode differentiation. An op computes its result, then calls `record` with a closure that
// turns the result's gradient into its inputs'.
#pragma once

#include <functional>

#include "tensor/tensor.h"

namespace ppap {

struct Node;

/// Where an op puts the gradient of one input.
class Slot {
 public:
  explicit Slot(Node* node) : node_(node) {}

  /// False if the input is absent or frozen. Its gradient is then not worth computing.
  explicit operator bool() const { return node_ != nullptr; }
  /// Adds a gradient of any type and layout, first summing it over the axes that the input was
  /// broadcast along. Does nothing if none is wanted.
  void add(const Tensor& gradient);
  /// Dense memory of the input's shape for a kernel to overwrite or add to, as the target says.
  /// Its type is the input's, or wide for a leaf. Absent if no gradient is wanted.
  Target target();
  /// The same, always to be added to: for a kernel that writes only a part.
  View zeroed_target();
  /// Says that the gradient is zero. Backward refuses an op that leaves a wanted slot untouched.
  void add_nothing() { touched_ = true; }
  bool touched() const { return touched_; }

 private:
  Node* node_;
  bool touched_ = false;
};

using Grads = std::vector<Slot>;
/// dy has the result's shape and type, but may be strided. Gradients are not recorded in here.
using Backward = std::function<void(const Tensor& dy, Grads& dx)>;

/// Gives `result` its history. Absent inputs are allowed. `backward` should capture detached
/// tensors, and only those it needs: they live until it has run.
Tensor record(const char* op, const Tensor& result, const std::vector<Tensor>& inputs,
              Backward backward);

/// True if `record` would want x's gradient now.
bool needs_grad(const Tensor& x);

/// Nothing is recorded on this thread while one of these lives.
class NoGrad {
 public:
  NoGrad();
  NoGrad(const NoGrad&) = delete;
  ~NoGrad();

 private:
  bool was_recording_;
};

/// x's values as a leaf: a tensor whose gradient is kept, in the wide type.
Tensor leaf(const Tensor& x);
/// The sum of what backward passes gave a leaf since `clear_grad`. Absent if none reached it.
Tensor grad(const Tensor& leaf);
void clear_grad(const Tensor& leaf);
/// Makes a leaf keep its gradient in `memory`, such as a slice of a flat buffer.
void keep_grad_in(const Tensor& leaf, const Tensor& memory);
/// Calls `hook` in each backward pass as soon as that pass has finished the leaf's gradient.
void on_grad_ready(const Tensor& leaf, std::function<void()> hook);

/// Adds d(result)/d(leaf) to every leaf, freeing the graph as it goes. `seed` is the result's own
/// gradient, and may be left out for a result with one element.
void backward(const Tensor& result, const Tensor& seed = {});

/// The ops that led to `result`, in Graphviz's language. Call it before `backward`.
std::string graphviz(const Tensor& result);

/// block(x), with none of its inner tensors kept: backward runs it again. `block` must give the
/// same result twice, and may use parameters but no other tensor that has a history.
Tensor recompute(const std::function<Tensor(const Tensor&)>& block, const Tensor& x);
/// True during that second run, when running statistics must not be updated again.
bool is_recomputing();

}  // namespace ppap
