// A job ends when its tasks are done, not when every thread has reached a barrier as in OpenMP.
// So a worker that the system has put aside, as it does for loader threads, delays nothing.
#include "tensor/threads.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "tensor/error.h"

namespace ppap {
namespace {

/// Waits for `value` to leave `old`: spinning at first, since kernels follow each other closely.
template <class T>
void await_change(const std::atomic<T>& value, T old) {
  for (int spin = 0; spin < 400; ++spin) {
    for (int look = 0; look < 256; ++look) {
      if (value.load(std::memory_order_acquire) != old) return;
    }
    std::this_thread::yield();
  }
  value.wait(old);
}

class Pool {
 public:
  explicit Pool(int threads) {
    for (int i = 1; i < threads; ++i) workers_.emplace_back([this] { serve(); });
  }
  ~Pool() {
    stopping_ = true;
    announce();
  }

  void run(int count, Callback<int64_t> task) {
    task_ = &task;
    count_ = count;
    unfinished_ = count;
    unclaimed_ = count;
    announce();
    work();
    while (const int left = unfinished_) await_change(unfinished_, left);
    if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
  }

 private:
  void announce() {
    ++job_;
    job_.notify_all();
  }

  void serve() {
    for (int seen = job_; !stopping_; seen = job_) {
      work();
      await_change(job_, seen);
    }
  }

  // A thread that holds a claim keeps the job alive, so it may read task_ and count_.
  void work() {
    for (int left = unclaimed_; left > 0;) {
      if (!unclaimed_.compare_exchange_weak(left, left - 1)) continue;
      try {
        (*task_)(count_ - left);
      } catch (...) {
        const std::lock_guard lock(error_mutex_);
        if (!error_) error_ = std::current_exception();
      }
      if (--unfinished_ == 0) unfinished_.notify_one();
      left = unclaimed_;
    }
  }

  const Callback<int64_t>* task_ = nullptr;
  int count_ = 0;
  alignas(64) std::atomic<int> unclaimed_ = 0;
  alignas(64) std::atomic<int> unfinished_ = 0;
  alignas(64) std::atomic<int> job_ = 0;
  std::atomic<bool> stopping_ = false;
  std::mutex error_mutex_;
  std::exception_ptr error_;
  std::vector<std::jthread> workers_;  // last, so they are joined before the rest is destroyed
};

int usable_cores() {
#ifdef __linux__
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
#endif
  return std::max(1U, std::thread::hardware_concurrency());
}

std::atomic<int> chosen_threads = 0;
std::atomic_flag pool_in_use;
std::unique_ptr<Pool> pool;

}  // namespace

int thread_count() {
  if (chosen_threads == 0) chosen_threads = usable_cores();
  return chosen_threads;
}

void set_thread_count(int count) {
  require_input(count >= 1 && count <= 4096, "the number of threads must be 1 to 4096, got {}",
                count);
  require(!pool_in_use.test_and_set(), "set_thread_count: a kernel is running");
  chosen_threads = count;
  pool.reset();
  pool_in_use.clear();
}

void parallel_for(int64_t count, Callback<int64_t> task) {
  if (count <= 1 || thread_count() == 1 || pool_in_use.test_and_set()) {
    for (int64_t i = 0; i < count; ++i) task(i);
    return;
  }
  const std::unique_ptr<std::atomic_flag, void (*)(std::atomic_flag*)> release(
      &pool_in_use, [](std::atomic_flag* flag) { flag->clear(); });
  require(count <= INT32_MAX, "parallel_for: {} tasks are too many; use parallel_ranges", count);
  if (!pool) pool = std::make_unique<Pool>(thread_count());
  pool->run(static_cast<int>(count), task);
}

void parallel_ranges(int64_t count, int64_t grain, Callback<int64_t, int64_t> task) {
  grain = std::max<int64_t>(grain, 1);
  parallel_for((count + grain - 1) / grain,
               [&](int64_t i) { task(i * grain, std::min(count, (i + 1) * grain)); });
}

}  // namespace ppap
