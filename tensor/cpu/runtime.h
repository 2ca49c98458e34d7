// The parts of the CPU back end that are compiled once: memory, the choice of kernels, and rare
// conversions. The kernels are compiled for each instruction set, and call these instead of
// instantiating library templates that the linker could then share between builds.
#pragma once

#include "tensor/backend.h"

namespace ppap::cpu {

Runtime& runtime();
Backend& backend(DType dtype);

/// Working memory, from the same cache as tensors.
class Temporary {
 public:
  explicit Temporary(size_t bytes);
  Temporary(const Temporary&) = delete;
  ~Temporary();
  template <class T>
  PPAP_HOST_DEVICE T* as() const {
    return static_cast<T*>(memory_);
  }

 private:
  void* memory_;
};

/// Buffers that each thread keeps, so that they stay in its cache. One lasts until the same thread
/// asks for the same kind again.
enum class Scratch : uint8_t {
  packed_b,
  gathered,
  rows_of_a,
  transposed_a,
  scores,
  weights,
  count
};
void* scratch(Scratch kind, size_t bytes);

/// The form of the weight `b` that `builder` keeps in `slot`; `fill` makes it on first use.
const void* prepared(std::shared_ptr<void>& slot, const View& b, const void* builder, size_t bytes,
                     Callback<void*> fill);

/// Backend::copy for any two types, without SIMD.
void convert(const View& from, const View& to);

}  // namespace ppap::cpu
