#include "tests/cuda/emulation/fibers.h"

#include <ucontext.h>

#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "tensor/error.h"

namespace ppap::emulation {
namespace {

constexpr int most_threads = 1024;
constexpr size_t stack_bytes =
    (128 << 10) + 576;  // odd, so that the stacks' tops share no cache set

struct Fiber {
  enum class State : uint8_t { ready, at_warp, at_block, finished } state = State::finished;
  int line = 0;
  void* context[5] = {};
  bool started = false;
  std::unique_ptr<char[]> stack;
  std::vector<std::pair<void*, const void*>> copies;  // in flight
};
using State = Fiber::State;

Fiber fibers[most_threads];
Fiber* current = nullptr;
void* scheduler[5];
const std::function<void()>* kernel_thread = nullptr;
std::span<char> shared;
const char* fault = nullptr;

// swapcontext makes a system call each time, so ucontext only starts a fiber. The sanitizer would
// take a jump for an exception, and clear its marks from the wrong stack.
__attribute__((noinline, no_sanitize_address)) void jump_to(void** context) {
  __builtin_longjmp(context, 1);
}
__attribute__((noinline, no_sanitize_address)) void switch_to(void** from, void** to,
                                                              const ucontext_t* first = nullptr) {
  if (__builtin_setjmp(from)) return;
  if (first) setcontext(first);
  jump_to(to);
}

void park(State state, int line) {
  current->state = state;
  current->line = line;
  switch_to(current->context, scheduler);
}

void fiber_main() {
  while (true) {
    (*kernel_thread)();
    park(State::finished, 0);
  }
}

void resume(Fiber& fiber) {
  current = &fiber;
  cuda::threadIdx.x = &fiber - fibers;
  if (fiber.started) return switch_to(scheduler, fiber.context);
  if (!fiber.stack) fiber.stack = std::make_unique_for_overwrite<char[]>(stack_bytes);
  static ucontext_t first;
  getcontext(&first);
  first.uc_stack = {.ss_sp = fiber.stack.get(), .ss_size = stack_bytes};
  makecontext(&first, fiber_main, 0);
  fiber.started = true;
  switch_to(scheduler, nullptr, &first);
}

unsigned in_turn(unsigned i, unsigned count) { return controls.reversed ? count - 1 - i : i; }

/// Releases the group if all of it waits at one barrier of this kind. False if none of it does.
bool release(std::span<Fiber> group, State barrier) {
  const auto waiting = std::count_if(group.begin(), group.end(),
                                     [&](const Fiber& fiber) { return fiber.state == barrier; });
  if (waiting == 0) return false;
  for (Fiber& fiber : group) {
    if (fiber.state != barrier || fiber.line != group[0].line) {
      fault = "some threads missed a barrier or a shuffle";
    }
    fiber.state = State::ready;
  }
  return !fault;
}

void run_block(std::span<Fiber> block) {
  std::fill(shared.begin(), shared.end(), '\xff');
  for (Fiber& fiber : block) fiber.copies.clear();
  const unsigned warps = block.size() / 32;
  do {
    for (unsigned w = 0; w < warps && !fault; ++w) {
      const std::span warp = block.subspan(in_turn(w, warps) * 32, 32);
      do {
        for (unsigned lane = 0; lane < 32; ++lane) resume(warp[in_turn(lane, 32)]);
        ++meetings;
      } while (release(warp, State::at_warp));
    }
  } while (!fault && release(block, State::at_block));
}

/// For an instruction's 16-byte operand. After a fault the thread carries on with a harmless one.
template <class T>
T* checked_shared(T* address) {
  const auto offset = static_cast<const char*>(address) - shared.data();
  if (offset >= 0 && offset % 16 == 0 && offset + 16 <= shared.size()) return address;
  fault = "an instruction's shared address is unaligned or out of range";
  static char harmless[16];
  return harmless;
}

}  // namespace

void wait_for_block(int line) {
  if (!controls.drop_barriers) park(State::at_block, line);
}

void wait_for_warp(int line) { park(State::at_warp, line); }

cudaError_t queue_grid(const void* kernel, unsigned blocks, unsigned threads, size_t shared_bytes,
                       cudaStream_t stream, const std::function<void()>& thread) {
  require(blocks > 0 && threads > 0 && threads <= most_threads && threads % 32 == 0 &&
              shared_bytes <= shared_limit(kernel),
          "a launch of {} blocks of {} threads with {} shared bytes", blocks, threads,
          shared_bytes);
  enqueue(stream, [=] {
    std::vector<char> memory(shared_bytes + (shared_bytes ? 0 : 1));
    shared = {memory.data(), shared_bytes};
    kernel_thread = &thread;
    cuda::blockDim.x = threads;
    for (unsigned block = 0; block < blocks && !fault; ++block) {
      cuda::blockIdx.x = in_turn(block, blocks);
      run_block({fibers, threads});
    }
    if (!fault) return;
    for (Fiber& fiber : fibers) fiber = {};  // they are stuck half way
    fail("{}", std::exchange(fault, nullptr));
  });
  return cudaSuccess;
}

}  // namespace ppap::emulation

namespace ppap::cuda {

using namespace emulation;

void* shared_memory() { return shared.data(); }

void copy_async(void* shared, const void* global, bool wanted) {
  static const char zeros[16] = {};
  if (reinterpret_cast<uintptr_t>(global) % 16 != 0) fault = "cp.async from an unaligned address";
  shared = checked_shared(shared);
  memset(shared, 0xff, 16);
  current->copies.emplace_back(shared, wanted ? global : zeros);
}

void wait_for_copies() {
  if (controls.drop_copy_waits) return;
  for (const auto& [to, from] : current->copies) memcpy(to, from, 16);
  current->copies.clear();
}

template <bool transposed>
void load_matrices(uint32_t (&out)[4], const void* row) {
  struct Row {
    uint16_t at[8];
  } mine;
  memcpy(&mine, checked_shared(row), 16);
  const Row* rows = from_all_lanes(mine, -1 - transposed);
  const unsigned g = threadIdx.x % 32 / 4, k = threadIdx.x % 4 * 2;
  for (int m = 0; m < 4; ++m, rows += 8) {
    out[m] = transposed ? rows[k].at[g] | uint32_t{rows[k + 1].at[g]} << 16
                        : rows[g].at[k] | uint32_t{rows[g].at[k + 1]} << 16;
  }
}
template void load_matrices<false>(uint32_t (&)[4], const void*);
template void load_matrices<true>(uint32_t (&)[4], const void*);

void multiply_tiles(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  /// Lane 4 g + t holds k = 2 t, 2 t + 1, 2 t + 8 and 2 t + 9 of A's rows g and g + 8, and of B's
  /// column g.
  using Four = float __attribute__((vector_size(16)));
  struct Held {
    Four rows[2], column;
  };
  const auto unpack = [](uint32_t near, uint32_t far) {
    return Four{__uint_as_float(near << 16), __uint_as_float(near >> 16 << 16),
                __uint_as_float(far << 16), __uint_as_float(far >> 16 << 16)};
  };
  const Held* lanes =
      from_all_lanes(Held{{unpack(a[0], a[2]), unpack(a[1], a[3])}, unpack(b0, b1)}, -3);
  const unsigned g = threadIdx.x % 32 / 4, first_column = threadIdx.x % 4 * 2;
  for (int i = 0; i < 4; ++i) {
    Four sum = {};
    for (int t = 0; t < 4; ++t) {
      sum += lanes[4 * g + t].rows[i / 2] * lanes[4 * (first_column + i % 2) + t].column;
    }
    c[i] += sum[0] + sum[1] + sum[2] + sum[3];
  }
  ++counts.tensor_cores;
}

}  // namespace ppap::cuda
