// Timing the op table's rows, and racing other kernels against them.
#pragma once

#include "autograd/table/table.h"

namespace ppap::table {

struct Pass {
  const char* name = "forward";
  Usage usage = Usage::plain;
  bool backward = false;
};

/// "forward"; then "dX" and "dW" if an input is marked as a weight, or else "backward" if there is
/// any gradient.
std::vector<Pass> passes_of(const std::string& inputs);

struct Timing {
  double seconds = 0;
  const char* unit = "";  // "GFLOP/s" or "GB/s"
  double rate = 0;
  double share = 0;  // of the measured peak

  std::string str() const;
};

/// One pass of one case, warmed up. Times are of the whole op, with its packing and allocation.
class Timer {
 public:
  Timer(const Row& row, const std::string& inputs, const Setting& setting, const Pass& pass = {});

  /// Runs the pass, and gives the seconds that it took.
  double once();
  /// The median of as many runs as fill `seconds`, and at least three.
  Timing median(double seconds);
  Timing timing(double seconds) const;
  /// FLOPs; or for a row without them, the bytes of each tensor that the pass must read or write.
  double amount() const { return amount_; }

 private:
  Case sample_;
  bool backward_, in_flops_;
  Tensor seed_;
  double amount_ = 0;
};

/// Another forward pass for a row's op.
struct Kernel {
  std::string name;
  Op op;
};

struct Race {
  std::string table;
  Verdict verdict;
};

/// Checks each kernel against the row's op in f64, on the row's `cases` and `bench`. Those that are
/// right are timed on `bench`, for `seconds` each, beside the row's own.
Race race(const Row& row, const std::vector<Kernel>& kernels, const Setting& setting = {},
          double seconds = 0.3);

}  // namespace ppap::table
