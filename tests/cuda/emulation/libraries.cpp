#include "cuda/libraries.h"

#include "tests/cuda/emulation/libraries.h"

namespace ppap {

void* cuda::find_function(const char* /*file*/, const char* function) {
  emulation::Functions all = emulation::cublas_functions();
  all.merge(emulation::cudnn_functions());
  all.merge(emulation::nccl_functions());
  return all.at(function);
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
