#include "tensor/cpu/runtime.h"

#include <sys/mman.h>

#include <cstdlib>
#include <list>
#include <optional>

#include "tensor/allocator.h"
#include "tensor/device.h"
#include "tensor/error.h"
#include "tensor/ranks.h"

namespace ppap::cpu {

// Each is the same source, tensor/cpu/kernels.h, under another name.
// clang-format off
namespace f64 { Backend& kernels(); }
namespace portable { Backend& kernels(); }
namespace avx2 { Backend& kernels(); }
namespace avx512 { Backend& kernels(); }
namespace avx512bf16 { Backend& kernels(); }
// clang-format on

namespace {

struct Build {
  std::string name, title;
  Backend& (*kernels)();
};

const std::vector<Build>& usable_builds() {
  static const std::vector<Build> builds = [] {
    std::vector<Build> found;
#ifdef __x86_64__
    const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512bw") &&
                            __builtin_cpu_supports("avx512vl") &&
                            __builtin_cpu_supports("avx512dq");
    if (has_avx512 && __builtin_cpu_supports("avx512bf16")) {
      found.push_back({"avx512bf16", "AVX-512 with BF16", avx512bf16::kernels});
    }
    if (has_avx512) found.push_back({"avx512", "AVX-512", avx512::kernels});
    if (has_avx2) found.push_back({"avx2", "AVX2", avx2::kernels});
#endif
    found.push_back({"portable", "portable kernels", portable::kernels});
    return found;
  }();
  return builds;
}

const Build* build_named(const std::string& name) {
  std::string names;
  for (const Build& build : usable_builds()) {
    if (build.name == name) return &build;
    names += " " + build.name;
  }
  reject("instruction set '{}' is not available; this processor runs:{}", name, names);
}

const Build*& chosen_build() {
  static const Build* build = [] {
    const char* name = std::getenv("PPAP_ISA");
    return name && *name ? build_named(name) : &usable_builds().front();
  }();
  return build;
}

// First touch is ten times as fast on huge pages, and products miss the TLB far less.
void* take_segment(size_t bytes) {
  void* segment = std::aligned_alloc(2 << 20, bytes);
#ifdef MADV_HUGEPAGE
  if (segment) madvise(segment, bytes, MADV_HUGEPAGE);
#endif
  return segment;
}

class CpuRuntime final : public Runtime {
 public:
  std::string description() const override { return "CPU, " + chosen_build()->title; }
  // AMD's bf16 dot product does twice the work of an f32 FMA in the same time, and Intel's half.
  bool has_fast_bf16() const override {
#ifdef __x86_64__
    return chosen_build()->name == "avx512bf16" && __builtin_cpu_is("amd");
#else
    return false;
#endif
  }

#ifdef PPAP_UNCACHED_MEMORY
  // Under AddressSanitizer each tensor has guard bytes of its own, and starts as NaN.
  void* allocate(size_t bytes) override {
    return std::memset(::operator new(bytes, std::align_val_t{256}), 0xff, bytes);
  }
  void release(void* memory) noexcept override { ::operator delete(memory, std::align_val_t{256}); }
#else
  void* allocate(size_t bytes) override {
    void* memory = cache_.allocate(bytes);
    require(memory != nullptr,
            "out of memory: {} MiB more were needed, with {} MiB in use; try a smaller batch",
            (bytes >> 20) + 1, memory ? 0 : cache_.use().in_use >> 20);
    return memory;
  }
  void release(void* memory) noexcept override { cache_.release(memory); }
#endif
  MemoryUse memory_use() const override { return cache_.use(); }

  void upload(const void* host, void* device, size_t bytes) override {
    std::memcpy(device, host, bytes);
  }
  std::function<void()> download(const void* device, void* host, size_t bytes) override {
    std::memcpy(host, device, bytes);
    return [] {};
  }
  void synchronize() override {}
  std::unique_ptr<Graph> capture(Callback<>) override { return nullptr; }
  void begin_sum(const View& values) override { ranks::begin_host_sum(values); }
  void finish_sums() override { ranks::finish_host_sums(); }
  std::string tuning() const override { return {}; }
  void restore_tuning(const std::string&) override {}

 private:
  // Pages cost nothing until they are touched, so large segments only help blocks to merge.
  CachingAllocator cache_{take_segment, [](void* segment, size_t) { std::free(segment); },
                          256 << 20};
};

}  // namespace

Runtime& runtime() {
  static Runtime* const instance = new CpuRuntime;  // never destroyed: static tensors outlive it
  return *instance;
}

Backend& backend(DType dtype) {
  return dtype == DType::f64 ? f64::kernels() : chosen_build()->kernels();
}

Temporary::Temporary(size_t bytes) : memory_(runtime().allocate(bytes)) {}
Temporary::~Temporary() { runtime().release(memory_); }

void* scratch(Scratch kind, size_t bytes) {
  thread_local struct {
    std::optional<Temporary> memory;
    size_t bytes = 0;
  } buffers[static_cast<int>(Scratch::count)];
  auto& buffer = buffers[static_cast<int>(kind)];
  if (!buffer.memory || bytes > buffer.bytes) {
    buffer.memory.emplace(bytes);
    buffer.bytes = bytes;
  }
  return buffer.memory->as<void>();
}

const void* prepared(std::shared_ptr<void>& slot, const View& b, const void* builder, size_t bytes,
                     Callback<void*> fill) {
  struct Form {
    View b;
    const void* builder;
    std::unique_ptr<Temporary> memory;
  };
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (!slot) slot = std::make_shared<std::list<Form>>();
  auto& forms = *static_cast<std::list<Form>*>(slot.get());
  for (const Form& form : forms) {
    if (form.builder == builder && form.b.data == b.data && form.b.shape == b.shape &&
        form.b.strides == b.strides) {
      return form.memory->as<void>();
    }
  }
  auto memory = std::make_unique<Temporary>(bytes);
  fill(memory->as<void>());
  forms.push_back({b, builder, std::move(memory)});
  return forms.back().memory->as<void>();
}

}  // namespace ppap::cpu

namespace ppap {

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const auto& build : cpu::usable_builds()) names.push_back(build.name);
  return names;
}

void use_instruction_set(const std::string& name) { cpu::chosen_build() = cpu::build_named(name); }

std::string instruction_set() { return cpu::chosen_build()->name; }

}  // namespace ppap
