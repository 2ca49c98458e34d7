#include "tensor/tensor.h"

#include "tensor/backend.h"

namespace ppap {
namespace {

Tensor random_tensor(RandomFill::Kind kind, const Shape& shape, uint64_t seed, DType dtype,
                     Device device) {
  require(is_real(dtype), "random numbers need a real type, got {}", name_of(dtype));
  const Tensor out = empty(shape, wide(dtype), device), step = zeros({1}, DType::i64, device);
  if (out.size() > 0) {
    out.backend().random(
        {.kind = kind, .seed = seed, .step = step, .out = out.view().reshaped({1, -1})});
  }
  return dense(out, dtype, device);
}

}  // namespace

Tensor Tensor::borrow(const View& view, std::shared_ptr<void> owner) {
  Tensor tensor;
  tensor.storage_ = std::make_shared<Storage>();
  tensor.storage_->owner = std::move(owner);
  tensor.view_ = view;
  return tensor;
}

Tensor Tensor::allocate(const Shape& shape, DType dtype, Device device) {
  int64_t bytes = size_of(dtype);
  for (const int64_t size : shape) {
    require(size >= 0 && !__builtin_mul_overflow(bytes, size, &bytes), "{} is not a usable shape",
            shape);
  }
  Runtime& runtime = device.runtime();
  void* data = runtime.allocate(std::max<int64_t>(bytes, 1));
  Tensor tensor = borrow(View::dense(data, dtype, shape),
                         {data, [&runtime](void* memory) { runtime.release(memory); }});
  tensor.storage_->device = device;
  return tensor;
}

std::string Tensor::describe() const {
  return *this ? fmt::format("{} {} on {}", name_of(dtype()), shape(), device().str())
               : "no tensor";
}

Storage& Tensor::storage() const {
  require(storage_ != nullptr, "a tensor that was never given a value was used");
  return *storage_;
}

Tensor Tensor::detach(const View& view) const {
  Tensor tensor;
  tensor.storage_ = storage_;
  tensor.view_ = view;
  return tensor;
}

Tensor Tensor::with_history(std::shared_ptr<History> history) const {
  Tensor tensor = detach();
  tensor.history_ = std::move(history);
  return tensor;
}

void* Tensor::host_data(DType expected) const {
  if (dtype() != expected || !device().is_cpu() || !is_dense()) {
    fail("data: needs a dense {} tensor on the CPU, got {}", name_of(expected), describe());
  }
  return view_.data;
}

void Tensor::read(const View& host) const { borrow(host, nullptr).assign(*this); }

double Tensor::item() const {
  require(size() == 1, "item: needs one element, got shape {}", shape());
  return values<double>()[0];
}

void Tensor::assign(const Tensor& from) const {
  const View source = from.view().expanded(shape());
  storage().note_write();
  if (size() == 0) return;
  if (from.device() == device()) {
    // A copy within one storage may overlap, so it goes through a third place.
    const Tensor apart = from.storage_ == storage_ ? copy_of(from) : from;
    return backend().copy(apart.view().expanded(shape()), view_);
  }
  if (!from.device().is_cpu() && !device().is_cpu()) {
    return assign(copy_of(from, from.dtype(), Device::cpu()));
  }
  // Transfers move dense bytes; the host converts the type.
  if (device().is_cpu()) return assign(fetch(from)());
  const Tensor sent = dense(from.detach(source), dtype(), Device::cpu());
  const Tensor received = is_dense() ? detach() : empty_like(*this);
  device().runtime().upload(sent.view().data, received.view().data, sent.bytes());
  if (!is_dense()) assign(received);
}

void Tensor::fill(double value) const {
  if (!is_real(dtype())) {
    return assign(full({}, value, device().is_cpu() ? DType::f64 : DType::f32, device()));
  }
  storage().note_write();
  if (size() > 0) backend().map({.a = value, .out = view_});
}

Tensor full(const Shape& shape, double value, DType dtype, Device device) {
  Tensor tensor = empty(shape, dtype, device);
  tensor.fill(value);
  return tensor;
}

Tensor arange(int64_t count, DType dtype, Device device) {
  require(dtype == DType::f64 || count <= 1 << 24, "arange: counts up to 2^24, got {}", count);
  const Tensor out = empty({count}, wide(dtype), device);
  if (count > 0) out.backend().iota(out);
  return dense(out, dtype, device);
}

Tensor uniform(const Shape& shape, uint64_t seed, DType dtype, Device device) {
  return random_tensor(RandomFill::Kind::uniform, shape, seed, dtype, device);
}

Tensor normal(const Shape& shape, uint64_t seed, DType dtype, Device device) {
  return random_tensor(RandomFill::Kind::normal, shape, seed, dtype, device);
}

Tensor copy_of(const Tensor& x, DType dtype, Device device) {
  Tensor copy = empty(x.shape(), dtype, device);
  copy.assign(x);
  return copy;
}

std::function<Tensor()> fetch(const Tensor& x) {
  const Tensor sent = dense(x), received = empty(x.shape(), x.dtype());
  const auto wait =
      x.device().runtime().download(sent.view().data, received.view().data, x.bytes());
  return [wait, received] { return wait(), received; };
}

Tensor dense(const Tensor& x, DType dtype, Device device) {
  if (!x.is_dense() || x.dtype() != dtype || x.device() != device) return copy_of(x, dtype, device);
  // Axes of size 1 may carry any stride; kernels should not have to know.
  return x.detach(x.view().reshaped(x.shape()));
}

}  // namespace ppap
