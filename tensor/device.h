// Where a tensor lives, and which kernels serve it.
#pragma once

#include <string>
#include <vector>

#include "tensor/dtype.h"

namespace ppap {

class Backend;
class Runtime;

struct Device {
  int gpu = -1;  // the CUDA device's number, or -1 for the CPU

  static Device cpu() { return {}; }
  static Device cuda(int number = 0) { return {number}; }
  /// "cuda" if that is usable, or else the CPU.
  static Device best();
  /// "cpu", "cuda:N", or "cuda" for this rank's GPU. An unusable one is an InputError that says
  /// why.
  static Device parse(const std::string& name);

  bool is_cpu() const { return gpu < 0; }
  std::string str() const;
  /// bf16 where the hardware multiplies it faster than f32, else f32.
  DType fastest_dtype() const;
  Runtime& runtime() const;
  /// The kernels for `dtype`. Those for f64 are a separate, plain build that serves as reference.
  Backend& backend(DType dtype = DType::f32) const;
  bool operator==(const Device&) const = default;
};

struct Gpu {
  Runtime& runtime;
  Backend& backend;
};

/// How cuda/ plugs in. `open` is called for every use; it throws InputError for an unusable GPU.
void set_gpu_opener(Gpu (*open)(int number));

/// The CPU kernel builds that this processor can run, fastest first: some of "avx512bf16",
/// "avx512", "avx2" and "portable". The first is used unless $PPAP_ISA names another.
std::vector<std::string> instruction_sets();
void use_instruction_set(const std::string& name);
std::string instruction_set();

}  // namespace ppap
