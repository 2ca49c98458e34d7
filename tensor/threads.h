// The compute threads.
#pragma once

#include <cstdint>

namespace ppap {

/// A borrowed callable: no allocation, and nothing to compile per instruction set.
template <class... Args>
class Callback {
 public:
  template <class F>
  Callback(const F& function)
      : function_(&function),
        call_([](const void* f, Args... args) { (*static_cast<const F*>(f))(args...); }) {}
  void operator()(Args... args) const { call_(function_, args...); }

 private:
  const void* function_;
  void (*call_)(const void*, Args...);
};

/// Starts as the number of cores that this process may use.
int thread_count();
void set_thread_count(int count);

/// Calls `task(i)` for each i in [0, count), in any order, and rethrows the first exception.
/// A call from inside a task, or while another thread's call is running, runs serially.
void parallel_for(int64_t count, Callback<int64_t> task);

/// Calls `task(begin, end)` on pieces of [0, count) that are `grain` long, but for the last.
/// The pieces do not depend on the number of threads.
void parallel_ranges(int64_t count, int64_t grain, Callback<int64_t, int64_t> task);

}  // namespace ppap
