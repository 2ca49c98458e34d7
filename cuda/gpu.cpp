#include "cuda/gpu.h"

#include <cstdlib>
#include <sstream>

#include "cuda/backend.h"
#include "cuda/runtime.h"
#include "tensor/device.h"
#include "tensor/error.h"

namespace ppap::cuda {
namespace {

// Never destroyed: a static tensor may outlive main, and the driver cleans up after a process.
CudaRuntime* open_runtime = nullptr;
CudaBackend* open_backend = nullptr;
int open_number = -1;

std::string cuda_release(int version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

int driver_version() {
  int version = 0;
  return cudaDriverGetVersion(&version) == cudaSuccess ? version : 0;
}

int count_cards() {
  const int driver = driver_version();
  require_input(driver != 0, "no NVIDIA driver is installed");
  require_input(driver / 1000 >= CUDART_VERSION / 1000,
                "the NVIDIA driver supports CUDA {}, and this program was built with {}. Update "
                "the driver, or build with an older toolkit",
                cuda_release(driver), cuda_release(CUDART_VERSION));
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  require_input(status == cudaSuccess, "{}. Check nvidia-smi and CUDA_VISIBLE_DEVICES",
                cudaGetErrorString(status));
  return count;
}

cudaDeviceProp properties_of(int number) {
  cudaDeviceProp card{};
  check(cudaGetDeviceProperties(&card, number), "describing itself");
  return card;
}

void start(int number) {
  const int count = count_cards();
  require_input(number < count, "there is no GPU {}: this machine has {}, numbered from 0", number,
                count);
  const cudaDeviceProp card = properties_of(number);
  require_input(card.major >= 8, "{} has compute capability {}.{}, and 8.0 (Ampere) is needed",
                card.name, card.major, card.minor);
  check(cudaSetDevice(number), "starting");
  open_number = number;
  if (!open_runtime) open_runtime = new CudaRuntime(card.name);
  open_backend = new CudaBackend;
}

Gpu open(int number) {
  thread_local bool is_current = false;
  if (is_current && number == open_number) return {*open_runtime, *open_backend};

  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  require_input(open_number < 0 || number == open_number,
                "a process uses one GPU, and this one has opened cuda:{}", open_number);
  try {
    if (!open_backend) start(number);
    check(cudaSetDevice(number), "starting");
  } catch (const Error& error) {
    reject("cannot use cuda:{}: {}", number, error.what());
  }
  is_current = true;
  return {*open_runtime, *open_backend};
}

Switches read_switches() {
  Switches on;
  const std::map<std::string, bool*> by_name = {{"cublas", &on.cublas}, {"cudnn", &on.cudnn},
                                                {"flash", &on.flash},   {"graphs", &on.graphs},
                                                {"cache", &on.cache},   {"tuning", &on.tuning}};
  const char* list = std::getenv("PPAP_CUDA_OFF");
  std::istringstream names(list ? list : "");
  for (std::string name; std::getline(names >> std::ws, name, ',');) {
    require_input(by_name.contains(name),
                  "PPAP_CUDA_OFF names '{}'. It takes cublas, cudnn, flash, graphs, cache and "
                  "tuning, with commas between them",
                  name);
    *by_name.at(name) = false;
  }
  return on;
}

}  // namespace

void enable() { set_gpu_opener(open); }

CudaRuntime& runtime() { return *open_runtime; }

Switches& switches() {
  static Switches current = read_switches();
  return current;
}

std::vector<std::pair<std::string, std::string>> installation() {
  std::vector<std::pair<std::string, std::string>> found;
  const auto note = [&](const char* name, std::string (*look)()) {
    try {
      found.emplace_back(name, look());
    } catch (const Error& error) {
      found.emplace_back(name, error.what());
    }
  };
  note("CUDA toolkit", [] { return cuda_release(CUDART_VERSION); });
  note("CUDA driver", [] { return driver_version() ? cuda_release(driver_version()) : "none"; });
  note("cuBLASLt", cublas_version);
  note("cuDNN", cudnn_version);
  note("NCCL", nccl_version);
  note("Cards", [] {
    std::string cards;
    for (int number = 0, count = count_cards(); number < count; ++number) {
      const cudaDeviceProp card = properties_of(number);
      cards += fmt::format("{}cuda:{} {}, compute capability {}.{}, {} multiprocessors, {} MiB",
                           number ? "; " : "", number, card.name, card.major, card.minor,
                           card.multiProcessorCount, card.totalGlobalMem >> 20);
    }
    return cards;
  });
  return found;
}

}  // namespace ppap::cuda
