#include "cuda/libraries.h"

#include "tests/cuda/emulation/libraries.h"

namespace ppap {

void* cuda::find_function(const char* file, const char* function) {
  const bool cudnn = std::string_view(file).starts_with("libcudnn");
  return (cudnn ? emulation::cudnn_functions() : emulation::cublas_functions()).at(function);
}

#define UNCHECKED __attribute__((no_sanitize("address", "undefined")))

UNCHECKED void emulation::add_scaled(double* to, double factor, const double* from, int64_t count) {
  for (int64_t i = 0; i < count; ++i) to[i] += factor * from[i];
}

UNCHECKED double emulation::dot(const double* a, const double* b, int64_t count) {
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += a[i] * b[i];
  return sum;
}

}  // namespace ppap
