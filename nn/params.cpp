#include "nn/params.h"

#include "tensor/file.h"
#include "tensor/philox.h"

namespace ppap {
namespace {

/// FNV-1a, which names a stream of random numbers.
uint32_t stream_of(const std::string& name) {
  uint32_t hash = 2166136261U;
  for (const unsigned char c : name) hash = (hash ^ c) * 16777619U;
  return hash;
}

Tensor in_file_layout(const Tensor& x, bool is_filter) {
  return x.detach(is_filter ? x.view().permuted({0, 3, 1, 2}) : x.view());
}

/// Starting values are drawn on the host, so that they are the same for every device.
Tensor draw(const Init& init, const Shape& shape, uint64_t seed, uint32_t stream) {
  Tensor values = empty(shape);
  auto* data = values.data<float>();
  const int64_t count = values.size();
  parallel_ranges(count, 4096, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; i += 4) {
      const Philox bits(seed, i / 4, 0, stream, UINT32_MAX);  // a step that no run reaches
      double four[4];
      for (const int k : {0, 2}) {
        if (init.kind == Init::Kind::normal) {
          bits.normals(k, four[k], four[k + 1]);
        } else {
          four[k] = 2 * bits.uniform(k) - 1;
          four[k + 1] = 2 * bits.uniform(k + 1) - 1;
        }
      }
      for (int64_t k = 0; k < 4 && i + k < count; ++k) {
        double value = four[k] * init.scale;
        for (Rng redraw(seed, stream, UINT32_MAX, i + k + 1);
             init.kind == Init::Kind::normal && std::abs(value) > 2;) {
          value = redraw.normal() * init.scale;
        }
        data[i + k] = static_cast<float>(value);
      }
    }
  });
  return values;
}

const Tensor& find_in(const Source& source, const std::string& name, const Shape& shape) {
  const auto found = source.tensors.find(name);
  require_input(found != source.tensors.end(), "{}: the weight '{}' is missing", source.name, name);
  require_input(found->second.shape() == shape,
                "{}: the weight '{}' has shape {}, and {} is needed", source.name, name,
                found->second.shape(), shape);
  return found->second;
}

}  // namespace

bool is_under(const std::string& name, const std::string& prefix) {
  return name.starts_with(prefix) &&
         (prefix.empty() || name.size() == prefix.size() || name[prefix.size()] == '.');
}

Params::Params(Device device, DType dtype, uint64_t seed)
    : device_(device),
      dtype_(dtype),
      seed_(seed),
      step_(zeros({1}, DType::i64, device)),
      host_step_(zeros({1}, DType::i64)) {
  require(is_real(dtype), "a model computes in f32, bf16 or f64, not {}", name_of(dtype));
}

Scope Params::root() { return Scope(*this); }

const Parameter& Params::operator[](const std::string& name) const {
  const auto found = by_name_.find(name);
  require(found != by_name_.end(), "there is no parameter '{}'", name);
  return *found->second;
}

int64_t Params::trainable_count() const {
  int64_t count = 0;
  for (const Parameter& parameter : parameters_) {
    if (parameter.trainable()) count += parameter.value.size();
  }
  return count;
}

void Params::freeze(const std::string& prefix) {
  bool found = false;
  for (const Parameter& parameter : parameters_) {
    if (!is_under(parameter.name, prefix)) continue;
    found = true;
    if (!parameter.trainable()) continue;
    parameter.value.history()->wants_gradient = false;
    parameter.value.storage().is_constant = true;
  }
  require(found, "freeze: there is no parameter under '{}'", prefix);
}

void Params::allow_int8(const std::string& prefix) {
  for (const Parameter& parameter : parameters_) {
    if (is_under(parameter.name, prefix)) parameter.value.storage().allows_int8 = true;
  }
}

TensorMap Params::state(const std::string& prefix) const {
  TensorMap state;
  for (const Parameter& parameter : parameters_) {
    if (!is_under(parameter.name, prefix)) continue;
    state[parameter.name] = in_file_layout(parameter.master, parameter.is_filter);
  }
  return state;
}

TensorMap Params::gradients() const {
  TensorMap gradients;
  for (const Parameter& parameter : parameters_) {
    if (!parameter.trainable() || !grad(parameter.value)) continue;
    gradients[parameter.name] = in_file_layout(grad(parameter.value), parameter.is_filter);
  }
  return gradients;
}

std::vector<std::string> Params::load(const Source& source, const std::string& prefix) {
  const TensorMap wanted = state(prefix);
  for (const auto& [name, master] : wanted) find_in(source, name, master.shape());
  for (const auto& [name, master] : wanted) {
    Parameter& parameter = *by_name_.at(name);
    // A frozen weight's master is its source, which is not ours to overwrite.
    const bool is_separate = &parameter.master.storage() != &parameter.value.storage();
    if (is_separate && !parameter.value.history()) {
      parameter.master = empty(parameter.value.shape(), wide(dtype_));
    }
    in_file_layout(parameter.master, parameter.is_filter).assign(source.tensors.at(name));
    if (is_separate) parameter.value.assign(parameter.master);
  }
  std::vector<std::string> unused;
  for (const auto& [name, tensor] : source.tensors) {
    if (!wanted.contains(name)) unused.push_back(name);
  }
  return unused;
}

void Params::set_step(int64_t step) {
  host_step_ = tensor_of(std::vector{step});
  step_.assign(host_step_);
}

Scope Scope::operator/(const std::string& child) const {
  Scope scope = *this;
  scope.path_ = path_.empty() ? child : path_ + "." + child;
  return scope;
}

Scope Scope::frozen() const {
  Scope scope = *this;
  scope.frozen_ = true;
  return scope;
}

Scope Scope::loading(Source source) const {
  Scope scope = *this;
  scope.source_ = std::make_shared<const Source>(std::move(source));
  scope.source_prefix_ = path_.empty() ? 0 : path_.size() + 1;
  return scope;
}

Tensor Scope::make(const std::string& child, const Shape& shape, const Init& init,
                   Role role) const {
  const std::string name = (*this / child).path_;
  require(!params_->by_name_.contains(name), "two parameters are named '{}'", name);
  const bool is_filter = role == Role::filter;
  require(!is_filter || shape.rank() == 4, "filters '{}' need 4 axes, got {}", name, shape);
  const Shape file_shape = is_filter ? Shape{shape[0], shape[3], shape[1], shape[2]} : shape;

  Tensor start;
  if (source_) {
    start = find_in(*source_, name.substr(source_prefix_), file_shape);
  } else if (init.kind == Init::Kind::given) {
    start = find_in({{{name, init.values}}, "initial values"}, name, file_shape);
  } else if (init.kind == Init::Kind::constant) {
    start = full(file_shape, init.scale, wide(dtype()));
  } else {
    start = draw(init, file_shape, params_->seed_, stream_of(name));
  }
  start = start.detach(is_filter ? start.view().permuted({0, 2, 3, 1}) : start.view());

  const bool is_matrix = role == Role::weight || is_filter;
  const bool is_index = role == Role::buffer && init.values && init.values.dtype() >= DType::u8;
  const DType master_type = is_index ? DType::i32 : wide(dtype());
  Parameter parameter{name, {}, {}, is_filter, role == Role::buffer};
  const std::string_view mapped =
      frozen_ && source_ && source_->is_final ? start.storage().mapped : "";
  if (!mapped.empty() && role == Role::weight && start.dtype() == dtype() && device().is_cpu()) {
    parameter.master = parameter.value = Tensor::borrow(start, start.storage().owner);
    parameter.value.storage().mapped = mapped;
  } else if (frozen_ && is_matrix && dtype() != master_type) {
    parameter.master = start;
    parameter.value = copy_of(start, dtype(), device());
  } else {
    parameter.master = copy_of(start, master_type, device());
    parameter.value = dense(parameter.master, is_matrix ? dtype() : master_type, device());
  }
  drop_pages(mapped);
  if (role != Role::buffer && frozen_) parameter.value.storage().is_constant = true;
  if (role != Role::buffer && !frozen_) parameter.value = leaf(parameter.value);
  params_->by_name_[name] = &params_->parameters_.emplace_back(parameter);
  return parameter.value;
}

Tensor Scope::weight(const std::string& name, const Shape& shape, const Init& init) const {
  return make(name, shape, init, Role::weight);
}
Tensor Scope::filter(const std::string& name, const Shape& shape, const Init& init) const {
  return make(name, shape, init, Role::filter);
}
Tensor Scope::parameter(const std::string& name, const Shape& shape, const Init& init) const {
  return make(name, shape, init, Role::parameter);
}
Tensor Scope::buffer(const std::string& name, const Shape& shape, const Init& init) const {
  return make(name, shape, init, Role::buffer);
}

Tensor Scope::noise(const std::string& child, const Shape& shape, RandomFill::Kind kind,
                    Device where) const {
  const std::string name = (*this / child).path_;
  require(shape.rank() >= 1 && shape.product() > 0, "noise '{}' needs a batch axis, got {}", name,
          shape);
  const int64_t first = params_->first_sample;
  if (const auto fixed = params_->fixed_noise.find(name); fixed != params_->fixed_noise.end()) {
    return reshape(dense(slice(fixed->second, 0, first, shape[0]), wide(dtype()), where), shape);
  }
  Tensor out = empty(shape, wide(dtype()), where);
  out.backend().random({kind, params_->seed_, stream_of(name), first,
                        where.is_cpu() ? params_->host_step_ : params_->step_,
                        out.view().reshaped({shape[0], -1})});
  return out;
}

Tensor Scope::uniform_noise(const std::string& name, const Shape& shape) const {
  return noise(name, shape, RandomFill::Kind::uniform, device());
}
Tensor Scope::normal_noise(const std::string& name, const Shape& shape) const {
  return noise(name, shape, RandomFill::Kind::normal, device());
}
Tensor Scope::host_uniform_noise(const std::string& name, const Shape& shape) const {
  return noise(name, shape, RandomFill::Kind::uniform, Device::cpu());
}

}  // namespace ppap
