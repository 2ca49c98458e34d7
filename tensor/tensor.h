// A tensor: a cheap handle to strided memory on some device. Copies share the memory.
//
// Nothing in this folder records gradients. The differentiable forms of views, casts and
// arithmetic are in autograd/ops.h.
#pragma once

#include <functional>
#include <iosfwd>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "tensor/device.h"
#include "tensor/error.h"
#include "tensor/view.h"

namespace ppap {

template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, float>)
    return DType::f32;
  else if constexpr (std::is_same_v<T, double>)
    return DType::f64;
  else if constexpr (std::is_same_v<T, Bf16>)
    return DType::bf16;
  else if constexpr (std::is_same_v<T, uint8_t>)
    return DType::u8;
  else if constexpr (std::is_same_v<T, int32_t>)
    return DType::i32;
  else {
    static_assert(std::is_same_v<T, int64_t>, "not a tensor element type");
    return DType::i64;
  }
}

/// Memory that tensors share.
struct Storage : std::enable_shared_from_this<Storage> {
  std::shared_ptr<void> owner;
  Device device;
  /// Counts writes in place, so that backward can refuse a tensor that changed after it was saved.
  int64_t version = 0;
  /// Set on a frozen weight. The back end may then keep it packed, as stored [0] and transposed
  /// [1].
  bool is_constant = false;
  std::shared_ptr<void> prepared[2];
  /// Set on such a weight if `linear` may multiply by it in 8-bit integers.
  bool allows_int8 = false;

  /// Its bytes in a mapped file, until they are first written to.
  std::string_view mapped;

  void note_write() {
    ++version;
    mapped = {};
    prepared[0] = prepared[1] = nullptr;
  }
};

/// How a tensor was made, as far as this folder needs to know. autograd/ has the rest.
struct History {
  virtual ~History() = default;
  bool wants_gradient = true;
};

class Tensor {
 public:
  /// No tensor: an optional argument that was left out.
  Tensor() = default;
  /// Host memory that `owner` keeps alive, such as a mapped file.
  static Tensor borrow(const View& view, std::shared_ptr<void> owner);
  static Tensor allocate(const Shape& shape, DType dtype, Device device);

  explicit operator bool() const { return storage_ != nullptr; }
  const Shape& shape() const { return view_.shape; }
  int rank() const { return shape().rank(); }
  int64_t size() const { return shape().product(); }
  int64_t size(int axis) const { return shape()[shape().checked_axis(axis, "size")]; }
  size_t bytes() const { return size() * size_of(dtype()); }
  DType dtype() const { return view_.dtype; }
  Device device() const { return storage().device; }
  bool is_dense() const { return view_.is_dense(); }
  /// Such as "f32 [2, 3] on cpu".
  std::string describe() const;
  /// The same, then the values; of a long axis, only its ends.
  std::string str() const;

  const View& view() const { return view_; }
  operator const View&() const { return view_; }
  Backend& backend() const { return device().backend(dtype()); }
  Storage& storage() const;
  /// True if no other tensor shares this memory.
  bool is_unique() const { return storage_.use_count() == 1; }

  /// The same values, with no history: gradients stop here.
  Tensor detach() const { return detach(view_); }
  /// The same, through another view of this memory: `x.detach(x.view().transposed())`.
  Tensor detach(const View& view) const;
  bool requires_grad() const { return history_ && history_->wants_gradient; }
  const std::shared_ptr<History>& history() const { return history_; }
  Tensor with_history(std::shared_ptr<History> history) const;

  /// The elements of a dense CPU tensor of type T.
  template <class T>
  T* data() const {
    return static_cast<T*>(host_data(dtype_of<T>()));
  }
  /// Row-major values from any device, converted to T.
  template <class T = float>
  std::vector<T> values() const {
    std::vector<T> result(size());
    read(View::dense(result.data(), dtype_of<T>(), shape()));
    return result;
  }
  /// The value of a tensor with one element.
  double item() const;

  /// Overwrites the values from a tensor of any type and device that broadcasts to this shape.
  void assign(const Tensor& from) const;
  void fill(double value) const;

 private:
  void* host_data(DType expected) const;
  void read(const View& host) const;

  std::shared_ptr<Storage> storage_;
  View view_;
  std::shared_ptr<History> history_;
};

std::ostream& operator<<(std::ostream& stream, const Tensor& x);

using TensorMap = std::map<std::string, Tensor>;

/// Uninitialised.
inline Tensor empty(const Shape& shape, DType dtype = DType::f32, Device device = {}) {
  return Tensor::allocate(shape, dtype, device);
}
inline Tensor empty_like(const Tensor& x) { return empty(x.shape(), x.dtype(), x.device()); }
Tensor full(const Shape& shape, double value, DType dtype = DType::f32, Device device = {});
inline Tensor zeros(const Shape& shape, DType dtype = DType::f32, Device device = {}) {
  return full(shape, 0, dtype, device);
}
/// 0, 1, ..., count - 1, made on the device.
Tensor arange(int64_t count, DType dtype = DType::f32, Device device = {});
/// Uniform in (0, 1), or standard normal: the same numbers for a seed on every device.
Tensor uniform(const Shape& shape, uint64_t seed, DType dtype = DType::f32, Device device = {});
Tensor normal(const Shape& shape, uint64_t seed, DType dtype = DType::f32, Device device = {});

/// A dense copy of the values, with no history.
Tensor copy_of(const Tensor& x, DType dtype, Device device);
inline Tensor copy_of(const Tensor& x) { return copy_of(x, x.dtype(), x.device()); }
/// The values, dense and with no history; copied only if they have to be.
Tensor dense(const Tensor& x, DType dtype, Device device);
inline Tensor dense(const Tensor& x) { return dense(x, x.dtype(), x.device()); }

/// Starts to copy x to the CPU. The result waits for that and gives the copy, while kernels that
/// were queued meanwhile run on.
std::function<Tensor()> fetch(const Tensor& x);

/// A tensor of row-major `values`; one axis unless a shape is given.
template <class T>
Tensor tensor_of(const std::vector<T>& values, const Shape& shape = {-1}, Device device = {}) {
  const View all = View::dense(const_cast<T*>(values.data()), dtype_of<T>(),
                               {static_cast<int64_t>(values.size())});
  return copy_of(Tensor::borrow(all.reshaped(shape), nullptr), dtype_of<T>(), device);
}

}  // namespace ppap

template <>
struct fmt::formatter<ppap::Shape> {
  constexpr auto parse(format_parse_context& context) { return context.begin(); }
  auto format(const ppap::Shape& shape, format_context& context) const {
    auto out = context.out();  // not format_to, which Clang cannot link with GCC's build of {fmt} 9
    for (const char letter : shape.str()) *out++ = letter;
    return out;
  }
};
