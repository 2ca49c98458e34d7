#include "autograd/table/peaks.h"

#include <algorithm>
#include <chrono>

#include "tensor/backend.h"
#include "tensor/tensor.h"
#include "tensor/threads.h"

namespace ppap::table {
namespace {

constexpr int64_t rounds = 4'000'000;
constexpr int chains = 12;  // independent sums: enough to hide the latency of two pipelines

// Runs the instruction on each of the chains, `rounds` times. Assembly keeps the compiler from
// changing the work.
#define RUN_CHAINS(bytes, instruction, registers)                              \
  using Floats __attribute__((vector_size(bytes))) = float;                    \
  Floats sums[chains] = {}, factor = {};                                       \
  for (int64_t round = 0; round < rounds; ++round) {                           \
    _Pragma("GCC unroll 12") for (auto& sum : sums) {                          \
      asm volatile(instruction "\n" : "+" registers(sum) : registers(factor)); \
    }                                                                          \
  }

struct Loop {
  void (*run)();
  int flops;  // of one instruction
};

#ifdef __x86_64__
__attribute__((target("avx512f"))) void bf16_loop() { RUN_CHAINS(64, "vdpbf16ps %1, %1, %0", "v") }
__attribute__((target("avx512f"))) void avx512_loop() {
  RUN_CHAINS(64, "vfmadd231ps %1, %1, %0", "v")
}
__attribute__((target("avx2"))) void avx2_loop() { RUN_CHAINS(32, "vfmadd231ps %1, %1, %0", "x") }
void portable_loop(){RUN_CHAINS(16, "mulps %1, %0\n\taddps %1, %0", "x")}

Loop loop_for(DType dtype) {
  const std::string name = instruction_set();
  if (name == "avx512bf16" && dtype == DType::bf16) return {bf16_loop, 64};
  if (name.starts_with("avx512")) return {avx512_loop, 32};
  return name == "avx2" ? Loop{avx2_loop, 16} : Loop{portable_loop, 8};
}
#else  // 64-bit Arm
void neon_loop(){RUN_CHAINS(16, "fmla %0.4s, %1.4s, %1.4s", "w")} Loop loop_for(DType) {
  return {neon_loop, 8};
}
#endif

double best_seconds(Device device, Callback<> work) {
  using Clock = std::chrono::steady_clock;
  auto best = Clock::duration::max();
  for (int run = 0; run < 20; ++run) {
    const auto start = Clock::now();
    work();
    device.runtime().synchronize();
    best = std::min(best, Clock::now() - start);
  }
  return std::chrono::duration<double>(best).count();
}

/// The emulated GPU would take days over a real one's sizes.
bool is_emulated(Device device) { return device.runtime().description().starts_with("Emulated"); }

}  // namespace

double peak_flops(Device device, DType dtype) {
  if (!device.is_cpu()) {
    const int64_t side = is_emulated(device) ? 16 : 8192;
    const Tensor a = normal({side, side}, 1, dtype, device), out = empty_like(a);
    return 2.0 * side * side * side / best_seconds(device, [&] {
             a.backend().matmul({.a = a, .b = a.view().transposed(), .out = out});
           });
  }
  const Loop loop = loop_for(dtype);
  return 1.0 * thread_count() * rounds * chains * loop.flops /
         best_seconds(device, [&] { parallel_for(thread_count(), [&](int64_t) { loop.run(); }); });
}

double peak_bandwidth(Device device) {
  if (!device.is_cpu()) {
    const Tensor from = uniform({is_emulated(device) ? 256 : 1 << 27}, 1, DType::f32, device);
    return 2.0 * from.bytes() / best_seconds(device, [&] { copy_of(from); });
  }
  const int64_t share = (int64_t{256} << 20) / thread_count();
  const Tensor from = zeros({thread_count(), share}, DType::u8), to = empty_like(from);
  const auto copy_share = [&](int64_t i) {
    std::copy_n(from.data<uint8_t>() + i * share, share, to.data<uint8_t>() + i * share);
  };
  return 2.0 * from.bytes() /
         best_seconds(device, [&] { parallel_for(thread_count(), copy_share); });
}

}  // namespace ppap::table
