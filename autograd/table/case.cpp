// From a line of text to tensors, and one run of an op on them.
#include <charconv>
#include <numeric>

#include "autograd/table/rows.h"
#include "tensor/philox.h"

namespace ppap::table {
namespace {

/// Removes the text up to the first `separator`, and that too, and returns it.
std::string take(std::string& text, char separator) {
  const size_t end = text.find(separator);
  std::string piece = text.substr(0, end);
  text.erase(0, end == std::string::npos ? end : end + 1);
  return piece;
}

double parse_number(const std::string& text) {
  double value = 1;
  const char* end = text.data() + text.size();
  require_input(std::from_chars(text.data(), end, value).ptr == end, "'{}' is not a number", text);
  return value;
}

/// "[2,3]" or "(2,3)"
Shape parse_sizes(const std::string& text) {
  require_input(text.ends_with(text[0] == '[' ? ']' : ')'), "'{}' is not closed; write [2,3]",
                text);
  Shape sizes;
  for (std::string rest = text.substr(1, text.size() - 2); !rest.empty();) {
    const std::string piece = take(rest, ',');
    const double size = parse_number(piece);
    require_input(!piece.empty() && size == std::floor(size) && size < 1e9 &&
                      size > (text[0] == '[' ? -1 : -1e9),
                  "'{}' in {} is not a size", piece, text);
    sizes.push_back(size);
  }
  return sizes;
}

std::map<std::string, double> parse_marks(std::string text) {
  std::map<std::string, double> marks;
  while (!text.empty()) {
    std::string value = take(text, ':');
    const std::string name = take(value, '=');
    const std::string known = " wide frozen state weight positive scale shift below u8 ";
    require_input(known.contains(" " + name + " "), "':{}' is not one of:{}", name, known);
    marks[name] = parse_number(value);
  }
  return marks;
}

/// `values` in new memory that is laid out as `setting` says. What lies around them is NaN, which
/// spoils the result of a kernel that reads too far.
Tensor lay_out(const Tensor& values, DType dtype, Device device, Usage usage) {
  constexpr int64_t guard = 128;  // keeps the allocator's alignment
  const Shape& shape = values.shape();
  const int rank = shape.rank();
  const bool padded = usage == Usage::padded && rank > 0;
  Shape stored = padded ? shape.with(rank - 1, shape[-1] + 3) : shape, axes;
  for (int axis = 0; axis < rank; ++axis) {
    axes.push_back(usage == Usage::transposed ? rank - 1 - axis : axis);
    if (!padded) stored[axis] = shape[axes[axis]];
  }
  const Tensor memory =
      full({stored.product() + 2 * guard}, is_real(dtype) ? NAN : 0, dtype, device);
  const View all = memory.view().sliced(0, guard, stored.product()).reshaped(stored).permuted(axes);
  Tensor result = memory.detach(padded ? all.sliced(rank - 1, 1, shape[-1]) : all);
  result.assign(values);
  return result;
}

bool runs_twice(Usage usage) {
  return usage == Usage::twice || usage == Usage::twice_inner || usage == Usage::inference;
}

}  // namespace

std::string Setting::str() const {
  constexpr const char* usages[usage_count] = {
      "plain",        "padded",      "transposed", "used twice", "inner and used twice",
      "first frozen", "rest frozen", "inference"};
  return fmt::format("{} {}, {}", instruction_set.empty() ? device.str() : instruction_set,
                     name_of(dtype), usages[static_cast<int>(usage)]);
}

std::vector<Setting> every_usage(Device device, DType dtype, const std::string& instructions) {
  std::vector<Setting> settings(usage_count);
  for (int i = 0; i < usage_count; ++i) settings[i] = {device, dtype, Usage(i), instructions};
  return settings;
}

Case::Case(const Row& row, const std::string& text, Setting setting, TensorMap given)
    : setting_(std::move(setting)), values_(std::move(given)) {
  for (std::string rest = text; !rest.empty();) {
    std::string marks = take(rest, ' ');
    std::string value = take(marks, ':');
    const std::string name = take(value, '=');
    if (value.starts_with('[')) {
      const Shape shape = parse_sizes(value);
      require_input(std::accumulate(shape.begin(), shape.end(), 1.0, std::multiplies()) <= 0x1p30,
                    "{} has more than 2^30 elements", value);
      add_input(name, shape, marks);
    } else if (value.starts_with('(')) {
      lists_[name] = parse_sizes(value);
    } else {
      numbers_[name] = parse_number(value);
    }
  }
  arguments_ = inputs_;
  op_ = row.build ? row.build(*this) : row.op;
}

Tensor Case::operator[](const std::string& name) const {
  return arguments_.contains(name) ? arguments_.at(name) : Tensor();
}

const Shape& Case::list(const std::string& name) const {
  require_input(lists_.contains(name), "needs a list such as {}=(1,0)", name);
  return lists_.at(name);
}

double Case::number(const std::string& name, double otherwise) const {
  return has(name) ? numbers_.at(name) : otherwise;
}

Tensor Case::draw(const std::string& name, const Shape& shape, const std::string& marks) {
  if (values_.contains(name)) return values_.at(name);
  auto mark = parse_marks(marks);
  if (mark["u8"] != 0) mark["below"] = 256;
  double scale = mark.contains("scale") ? mark["scale"] : 1;
  if (mark["weight"] != 0) scale /= std::sqrt(shape.product(1));
  const double below = mark["below"], shift = mark["shift"];
  const bool positive = mark["positive"] != 0;

  uint64_t seed = shape.product();
  for (const char letter : name) seed = seed * 131 + letter;
  Rng rng(seed);
  std::vector<double> numbers(shape.product());
  for (double& x : numbers) {
    x = below > 0 ? rng.below(below) : rng.normal();
    x = (positive ? 0.5 + std::abs(x) : x) * scale + shift;
    if (below == 0 && dtype() == DType::f32) x = static_cast<float>(x);
    if (below == 0 && dtype() == DType::bf16) x = Bf16(x);
  }
  return values_[name] = tensor_of(numbers, shape);
}

void Case::add_input(const std::string& name, const Shape& shape, const std::string& marks) {
  const auto mark = parse_marks(marks);
  const Usage usage = setting_.usage;
  const bool is_state = mark.contains("state");
  DType type = is_state || mark.contains("wide") ? wide(dtype()) : dtype();
  if (mark.contains("below")) type = DType::i32;
  if (mark.contains("u8")) type = DType::u8;

  const Tensor values = draw(name, shape, marks);
  Tensor x;
  if (usage == Usage::inference && mark.contains("weight")) {
    x = copy_of(values, type, device());
    x.storage().is_constant = true;
  } else {
    x = lay_out(values, type, device(), is_state ? Usage::plain : usage);
  }
  const bool frozen = is_state || mark.contains("frozen") || !is_real(type) ||
                      usage == Usage::inference ||
                      usage == (inputs_.empty() ? Usage::first_frozen : Usage::rest_frozen);
  inputs_[name] = frozen ? x : leaf(x);
  if (is_state) state_[name] = x;
}

void Case::adopt(const std::string& name, const Tensor& weight) {
  inputs_[name] = weight;
  if (!weight.requires_grad()) state_[name] = weight;
}

Tensor Case::forward() {
  const Usage usage = setting_.usage;
  if (usage == Usage::padded || usage == Usage::twice_inner) {
    for (auto& [name, x] : arguments_) {
      const Tensor& input = inputs_.at(name);
      x = record("pass", input.detach(), {input},
                 [](const Tensor& dy, Grads& dx) { dx[0].add(dy); });
    }
  }
  Tensor output = op_(*this);
  if (!runs_twice(usage)) return output;
  const Tensor again = op_(*this);
  return output.requires_grad() ? (output + again) * 0.5 : again;
}

Tensor Case::seed_for(const Tensor& output) {
  return lay_out(draw("dy", output.shape()), output.dtype(), output.device(), setting_.usage);
}

TensorMap Case::run() {
  const Tensor output = forward();
  TensorMap results{{"output", copy_of(output)}};
  if (output.requires_grad()) backward(output, seed_for(output));
  for (const auto& [name, x] : inputs_) {
    if (x.requires_grad()) results["gradient of " + name] = grad(x) ? grad(x) : zeros(x.shape());
  }
  if (!runs_twice(setting_.usage)) {
    for (const auto& [name, x] : state_) results["new " + name] = x;
  }
  return results;
}

}  // namespace ppap::table
