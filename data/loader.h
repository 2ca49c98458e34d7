// Which samples make up each step, and threads that build the batches ahead of time.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "tensor/error.h"

namespace ppap {

/// Element `position` of a random permutation of [0, count). Takes constant time and no memory.
int shuffled(int position, int count, uint64_t seed, int epoch);

/// A fresh order of the samples for each epoch, cut into batches.
struct BatchOrder {
  /// What becomes of an epoch's last, short batch.
  enum class Tail {
    keep,
    drop,  // unless it is the only one
    fill,  // with the next epoch's first samples, so that every batch is full
  };
  struct Draw {
    int sample, epoch;
  };

  int samples = 0, batch = 1;
  uint64_t seed = 0;
  Tail tail = Tail::keep;

  /// Rounded up under Tail::fill.
  int steps_per_epoch() const;
  std::vector<Draw> operator()(int64_t step) const;
};

/// Yields make(first), make(first + 1), ... up to but without make(end), in that order. `make` runs
/// on the loader's threads, so it must depend on the step alone.
template <class Batch>
class Loader {
 public:
  /// With no threads, next() makes each batch itself.
  Loader(std::function<Batch(int64_t step)> make, int64_t first, int64_t end, int threads)
      : make_(std::move(make)), unclaimed_(first), end_(end), ahead_(2 * threads) {
    for (int i = 0; i < threads; ++i) workers_.emplace_back([this] { work(); });
  }
  Loader(const Loader&) = delete;
  ~Loader() {
    {
      const std::lock_guard lock(mutex_);
      end_ = unclaimed_;
    }
    changed_.notify_all();
    for (std::thread& worker : workers_) worker.join();
  }

  /// Waits for the next step's batch, or rethrows what making it threw.
  Batch next() {
    std::unique_lock lock(mutex_);
    require(!queue_.empty() || unclaimed_ < end_, "Loader: asked for a step past the last");
    if (workers_.empty()) return make_(unclaimed_++);
    changed_.wait(lock, [this] { return !queue_.empty() && queue_.front().is_ready(); });
    Result result = std::move(queue_.front());
    queue_.pop_front();
    changed_.notify_all();
    if (result.error) std::rethrow_exception(result.error);
    return std::move(*result.batch);  // NOLINT(bugprone-unchecked-optional-access): it is ready
  }

 private:
  struct Result {
    std::optional<Batch> batch;
    std::exception_ptr error;
    bool is_ready() const { return batch || error; }
  };

  void work() {
    for (std::unique_lock lock(mutex_);;) {
      changed_.wait(lock, [this] { return queue_.size() < ahead_ || unclaimed_ >= end_; });
      if (unclaimed_ >= end_) return;
      const int64_t step = unclaimed_++;
      Result made, &place = queue_.emplace_back();  // a deque's elements never move
      lock.unlock();
      try {
        made.batch = make_(step);
      } catch (...) {
        made.error = std::current_exception();
      }
      lock.lock();
      place = std::move(made);
      changed_.notify_all();
    }
  }

  std::function<Batch(int64_t)> make_;
  int64_t unclaimed_, end_;
  size_t ahead_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Result> queue_;  // claimed steps, in order
  std::vector<std::thread> workers_;
};

}  // namespace ppap
