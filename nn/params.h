// A model's weights, by name. Modules are plain structs that ask a Scope for what they need.
#pragma once

#include <deque>

#include "autograd/ops.h"

namespace ppap {

/// How a weight starts when it is not loaded. Draws depend on the seed and the weight's name only.
struct Init {
  enum class Kind : uint8_t { constant, normal, uniform, given } kind = Kind::constant;
  double scale = 0;
  Tensor values;

  static Init constant(double value) { return {Kind::constant, value}; }
  /// Cut at the absolute values +-2.
  static Init normal(double deviation) { return {Kind::normal, deviation}; }
  static Init uniform(double bound) { return {Kind::uniform, bound}; }
  /// Uniform in +-1 / sqrt(inputs), as PyTorch starts its linear layers and convolutions.
  static Init fan_in(int64_t inputs) { return uniform(1 / std::sqrt(inputs)); }
  /// In the layout that files use.
  static Init given(Tensor values) { return {Kind::given, 0, std::move(values)}; }
};

struct Parameter {
  std::string name;
  Tensor value;            // what the model computes with
  Tensor master;           // the full-precision values; the same memory, unless `value` is bf16
  bool is_filter = false;  // [out, kh, kw, in] in memory, [out, in, kh, kw] in files
  bool is_buffer = false;
  bool trainable() const { return value.requires_grad(); }
};

/// Named tensors to load, and the name of their file for messages.
struct Source {
  TensorMap tensors;
  std::string name;
  /// A promise that neither these nor the frozen weights made from them are ever written to. Those
  /// of a mapped file are then read where they lie, and leave memory once they have another form.
  bool is_final = false;
};

class Scope;

class Params {
 public:
  /// `dtype` is that of activations and of weight matrices: f32, bf16, or f64 for checks.
  explicit Params(Device device = {}, DType dtype = DType::f32, uint64_t seed = 0);
  Params(const Params&) = delete;

  Scope root();
  Device device() const { return device_; }
  DType dtype() const { return dtype_; }
  uint64_t seed() const { return seed_; }

  /// Weights and buffers, in the order they were made.
  const std::deque<Parameter>& all() const { return parameters_; }
  const Parameter& operator[](const std::string& name) const;
  int64_t trainable_count() const;
  /// Stops training the parameter or module `prefix`. Call it before making an optimiser.
  void freeze(const std::string& prefix);
  /// For inference on the CPU: frozen linear layers under `prefix` then run in 8-bit integers.
  void allow_int8(const std::string& prefix);

  /// Full-precision values under `prefix`, in the layout that files use. They share memory with
  /// the model.
  TensorMap state(const std::string& prefix = "") const;
  /// The gradients that exist, named and laid out like `state`.
  TensorMap gradients() const;
  /// Overwrites everything under `prefix` from tensors of the same names. One that is missing or
  /// misshapen is an InputError, and then nothing changes. Returns the names that were not used.
  std::vector<std::string> load(const Source& source, const std::string& prefix = "");

  /// Dropout, sampling and batch statistics follow this.
  bool training = true;
  Sharing sharing = Sharing::this_rank;

  /// Noise depends on the seed, the module's name, this step, and each sample's index in the whole
  /// batch. So it is the same on any device, in micro-batches, and when a block is recomputed.
  void set_step(int64_t step);
  int64_t first_sample = 0;
  /// Noise to use instead of drawing it, by full name: for comparing with other programs.
  TensorMap fixed_noise;

 private:
  friend class Scope;

  Device device_;
  DType dtype_;
  uint64_t seed_;
  Tensor step_, host_step_;
  std::deque<Parameter> parameters_;
  std::map<std::string, Parameter*> by_name_;
};

/// True if `name` is `prefix`, or lies under it: "a.b" is under "a", and "ab" is not.
bool is_under(const std::string& name, const std::string& prefix);

/// A place in the tree of names, such as "clip.visual.ln_pre". Its Params must outlive it.
class Scope {
 public:
  explicit Scope(Params& params) : params_(&params) {}

  Scope operator/(const std::string& child) const;
  Scope operator/(int child) const { return *this / std::to_string(child); }
  /// What is made under the result is not trained, and costs no gradient or master copy.
  Scope frozen() const;
  /// What is made under the result takes its values from `source`, by its name relative to this
  /// scope, instead of its Init. One that is missing or misshapen is an InputError.
  Scope loading(Source source) const;

  const std::string& path() const { return path_; }
  Params& params() const { return *params_; }
  Device device() const { return params_->device(); }
  DType dtype() const { return params_->dtype(); }
  bool training() const { return params_->training; }

  /// A matrix that products use, in the model's type.
  Tensor weight(const std::string& name, const Shape& shape, const Init& init) const;
  /// The same for convolution filters [out, kh, kw, in].
  Tensor filter(const std::string& name, const Shape& shape, const Init& init) const;
  /// Any other learned tensor, such as a bias or a table, in the wide type.
  Tensor parameter(const std::string& name, const Shape& shape, const Init& init) const;
  /// Saved but not trained. Wide, or i32 if `init` gives integers.
  Tensor buffer(const std::string& name, const Shape& shape, const Init& init) const;

  /// Wide noise for this step. The first axis of `shape` is the batch.
  Tensor uniform_noise(const std::string& name, const Shape& shape) const;
  Tensor normal_noise(const std::string& name, const Shape& shape) const;
  /// uniform_noise's values, drawn on the CPU without waiting for the device.
  Tensor host_uniform_noise(const std::string& name, const Shape& shape) const;

 private:
  enum class Role : uint8_t { weight, filter, parameter, buffer };
  Tensor make(const std::string& child, const Shape& shape, const Init& init, Role role) const;
  Tensor noise(const std::string& child, const Shape& shape, RandomFill::Kind kind,
               Device where) const;

  Params* params_;
  std::string path_;
  bool frozen_ = false;
  std::shared_ptr<const Source> source_;
  size_t source_prefix_ = 0;  // characters of a full name that the source's names lack
};

}  // namespace ppap
