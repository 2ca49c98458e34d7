// Convolutions through cuDNN's graph interface.
#pragma once

#include <memory>
#include <string>

#include "tensor/backend.h"

namespace ppap::cuda {

/// y = x correlated with filters, or one of its gradients. All three are dense, and the `result`
/// is overwritten. For a gradient, y holds dy.
struct Convolution {
  enum class Result : uint8_t { y, x, filters } result;
  View x, filters, y;
  Window window;

  View& output() { return result == Result::y ? y : result == Result::x ? x : filters; }
};

/// Loads the library.
std::string cudnn_version();

class Cudnn {
 public:
  Cudnn();
  ~Cudnn();
  /// The three must have one type. False, with nothing changed, if the library has no plan.
  bool convolve(const Convolution& convolution);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// The workspace of the first plan that the library builds for a card that is described in its own
/// JSON, or -1 if it has none. It needs no GPU.
int64_t plan_for_described_card(const Convolution& convolution, const std::string& json);

}  // namespace ppap::cuda
