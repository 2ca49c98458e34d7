// The op table. An op or layer is described once, as a Row, and that drives its gradient check, its
// comparison with f64 on every back end, the test of its error messages, and its benchmarks.
//
// A row's cases are lines of text, such as "x=[2,9,9,3] filters=[8,3,3,3]:weight stride=2 relu":
//   name=[sizes]   a tensor of standard normal values, in the type under test
//   name=(1,0,2)   a list of integers
//   name=2.5       a number; a name alone is 1
// A tensor may be followed by any of
//   :wide          in the type for biases and statistics
//   :frozen        with no gradient
//   :state         wide, frozen and dense; the op may change it, and the change is compared
//   :weight        divided by the root of the size of one entry along its first axis
//   :positive      0.5 or more
//   :scale=8 :shift=3   times 8, plus 3
//   :below=7       i32, from 0 to 6
//   :u8            bytes
#pragma once

#include "autograd/gradcheck.h"

namespace ppap::table {

class Case;
using Op = std::function<Tensor(const Case&)>;

/// Floating-point operations in the two passes.
struct Flops {
  double forward = 0, backward = 0;
};

struct Rejection {
  const char* inputs;
  const char* message;  // part of the error
};

struct Row {
  std::string name;
  Op op;
  /// For a layer, instead of `op`: makes it, gives its weights to `Case::adopt`, and returns it.
  std::function<Op(Case&)> build;
  std::vector<const char*> cases;
  std::vector<Rejection> rejects;
  std::vector<const char*> bench;
  /// Left out for an op that is bound by memory. Its rate is then in bytes.
  Flops (*flops)(const Case&, const Tensor& output) = nullptr;
  /// Scales the tolerance against f64, for a row that chains several roundings.
  double roundings = 1;
  /// A whole model is compared in f32 where bf16 is asked for, as its ReLUs would take other
  /// branches than in f64. Its gradients differ greatly in size, so each is measured against at
  /// least a hundredth of the largest.
  bool is_model = false;
};

/// All rows. Add yours with `rows().push_back(...)`.
std::vector<Row>& rows();
/// An unknown name is an InputError.
const Row& find_row(const std::string& name);

/// How the inputs are handed to an op. All give the same numbers.
enum class Usage : uint8_t {
  plain,         // dense leaves, between guards of NaN
  padded,        // results of other ops, with NaN between their rows, which are not aligned
  transposed,    // leaves whose axes are reversed in memory
  twice,         // the op runs twice on the same leaves, so it adds to wide gradients
  twice_inner,   // the same on results of other ops, whose gradients are not wide
  first_frozen,  // the first input wants no gradient
  rest_frozen,   // only the first input wants one
  inference,     // none does, and the op runs twice on constant weights
};
constexpr int usage_count = 8;

struct Setting {
  Device device;
  DType dtype = DType::f32;
  Usage usage = Usage::plain;
  std::string instruction_set;  // empty: the current one

  std::string str() const;
};

/// One setting for each usage.
std::vector<Setting> every_usage(Device device, DType dtype, const std::string& instructions = "");

/// One line of a row, made into tensors.
class Case {
 public:
  /// Values depend on each tensor's name and shape only, unless `given` has them. "dy" is the
  /// output's gradient.
  Case(const Row& row, const std::string& text, Setting setting, TensorMap given = {});
  Case(const Case&) = delete;

  /// Absent if the line does not name it.
  Tensor operator[](const std::string& name) const;
  double number(const std::string& name, double otherwise = 0) const;
  int integer(const std::string& name, int otherwise = 0) const { return number(name, otherwise); }
  bool has(const std::string& name) const { return numbers_.contains(name); }
  const Shape& list(const std::string& name) const;
  Device device() const { return setting_.device; }
  DType dtype() const { return setting_.dtype; }

  /// f64 values on the CPU that the type under test holds exactly. `marks` is like ":weight".
  Tensor draw(const std::string& name, const Shape& shape, const std::string& marks = "");
  /// Counts a layer's weight, or its buffer, among the inputs.
  void adopt(const std::string& name, const Tensor& weight);

  Tensor forward();
  /// The output's gradient, laid out like the inputs.
  Tensor seed_for(const Tensor& output);
  /// Both passes, giving "output", "gradient of NAME" for each input, and "new NAME" for state.
  TensorMap run();

  const TensorMap& inputs() const { return inputs_; }
  /// Everything that was drawn or given, for making the same case in another setting.
  const TensorMap& values() const { return values_; }

 private:
  void add_input(const std::string& name, const Shape& shape, const std::string& marks);

  Setting setting_;
  Op op_;
  std::map<std::string, double> numbers_;
  std::map<std::string, Shape> lists_;
  TensorMap values_, inputs_, arguments_, state_;
};

// Each check runs all of the row's cases. An error that an op throws counts as a failure.

/// Central differences in f64.
Verdict check_gradients(const Row& row);
/// Outputs, gradients and state in each setting, against the CPU's in f64.
Verdict compare_with_f64(const Row& row, const std::vector<Setting>& settings);
/// The output alone of another implementation of the row's op, against the row's own in f64.
Verdict check_kernel(const Row& row, const Op& kernel, const Setting& setting);
/// Each rejected input must raise its error.
Verdict check_rejections(const Row& row);

/// The largest difference in each of `got`, as a share of the largest value in its `expected`, must
/// be within `tolerance`. That value counts as at least `floor` times the largest in all of
/// `expected`. Integers must be equal.
Verdict compare(const TensorMap& got, const TensorMap& expected, double tolerance,
                double floor = 0);

}  // namespace ppap::table
