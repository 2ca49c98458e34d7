#include "tensor/device.h"

#include <charconv>
#include <cstdlib>

#include "tensor/cpu/runtime.h"
#include "tensor/error.h"
#include "tensor/ranks.h"

namespace ppap {
namespace {

Gpu (*open_gpu)(int) = [](int) -> Gpu {
  reject("this program was built without CUDA; install the CUDA Toolkit and build it again");
};

/// The GPU with this rank's local number, unless the scheduler lets it see only one.
int own_gpu() {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  return visible && !std::strchr(visible, ',') ? 0 : ranks::local_rank();
}

}  // namespace

void set_gpu_opener(Gpu (*open)(int)) { open_gpu = open; }

Device Device::best() {
  try {
    return parse("cuda");
  } catch (const InputError&) {
    return cpu();
  }
}

Device Device::parse(const std::string& name) {
  if (name == "cpu") return cpu();
  int number = name == "cuda" ? own_gpu() : -1;
  if (name.starts_with("cuda:")) {
    const char* end = name.data() + name.size();
    if (std::from_chars(name.data() + 5, end, number).ptr != end) number = -1;
  }
  require_input(number >= 0, "unknown device '{}'; use cpu, cuda or cuda:N", name);
  open_gpu(number);
  return cuda(number);
}

std::string Device::str() const { return is_cpu() ? "cpu" : fmt::format("cuda:{}", gpu); }

DType Device::fastest_dtype() const { return runtime().has_fast_bf16() ? DType::bf16 : DType::f32; }

Runtime& Device::runtime() const { return is_cpu() ? cpu::runtime() : open_gpu(gpu).runtime; }

Backend& Device::backend(DType dtype) const {
  return is_cpu() ? cpu::backend(dtype) : open_gpu(gpu).backend;
}

}  // namespace ppap
