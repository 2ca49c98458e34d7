// What the stand-ins for NVIDIA's libraries share.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "tensor/dtype.h"
#include "tensor/error.h"
#include "tests/cuda/emulation/device.h"

namespace ppap::emulation {

using Functions = std::map<std::string, void*>;
Functions cublas_functions();
Functions cudnn_functions();
Functions nccl_functions();

/// A table entry for a lambda, which must have the real function's type.
#define STAND_IN(name, ...) {#name, reinterpret_cast<void*>(decltype(&::name){__VA_ARGS__})}

/// A descriptor's values, as bytes.
struct Attributes {
  void set(int name, const void* value, size_t bytes) {
    values[name].assign(static_cast<const char*>(value), bytes);
  }
  template <class T>
  std::vector<T> list(int name) const {
    require(values.contains(name), "attribute {} was not set", name);
    std::vector<T> items(values.at(name).size() / sizeof(T));
    memcpy(items.data(), values.at(name).data(), items.size() * sizeof(T));
    return items;
  }
  template <class T>
  T get(int name) const {
    const std::vector<T> items = list<T>(name);
    require(values.at(name).size() == sizeof(T), "attribute {} has the wrong size", name);
    return items[0];
  }
  template <class T>
  T get(int name, T otherwise) const {
    return values.contains(name) ? get<T>(name) : otherwise;
  }

  std::map<int, std::string> values;
};

/// f32 or bf16 elements in device memory.
struct Elements {
  const void* data;
  bool narrow;

  int size() const { return narrow ? 2 : 4; }
  float operator[](int64_t i) const {
    return narrow ? float(static_cast<const Bf16*>(data)[i]) : static_cast<const float*>(data)[i];
  }
  void put(int64_t i, float value) const {
    if (narrow)
      static_cast<Bf16*>(const_cast<void*>(data))[i] = Bf16(value);
    else
      static_cast<float*>(const_cast<void*>(data))[i] = value;
  }
};

// The inner loops. They only see the stand-ins' own vectors, so the sanitizers leave them alone.
void add_scaled(double* to, double factor, const double* from, int64_t count);
double dot(const double* a, const double* b, int64_t count);

}  // namespace ppap::emulation
