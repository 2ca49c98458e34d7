// The tiny CLIP models of tests/fixtures/clip, which bench/prompts/fixtures.py writes.
#pragma once

#include <cmath>

#include "ppap/clip/clip.h"
#include "tensor/safetensors.h"
#include "tests/support.h"

namespace ppap::test {

inline Clip tiny_clip(const std::string& name = "sharded") {
  return Clip::open(fixture("clip/" + name));
}

/// What PyTorch computed.
inline const TensorFile& expected() {
  static const TensorFile file = load_safetensors(fixture("clip/expected.safetensors"));
  return file;
}
inline Tensor expected(const std::string& name, Device device = {}) {
  return to_device(expected().tensors.at(name), device);
}

/// |ours - theirs| / |theirs|
inline double relative_error(const Tensor& ours, const Tensor& theirs) {
  REQUIRE(ours.shape().str() == theirs.shape().str());
  const std::vector<double> a = ours.values<double>(), b = theirs.values<double>();
  double difference = 0, size = 1e-300;
  for (size_t i = 0; i < a.size(); ++i) {
    difference += (a[i] - b[i]) * (a[i] - b[i]);
    size += b[i] * b[i];
  }
  return std::sqrt(difference / size);
}

}  // namespace ppap::test
