// The list of rows, and the checks that run one.
#include <algorithm>

#include "autograd/table/rows.h"

namespace ppap::table {
namespace {

double largest_magnitude(const std::vector<double>& values) {
  double largest = 0;
  for (const double x : values) largest = std::max(largest, std::abs(x));
  return largest;
}

/// f32 allows for sums of a few thousand terms, and bf16 for four roundings of 2^-8.
double tolerance_for(DType dtype) {
  return dtype == DType::bf16 ? 1.6e-2 : dtype == DType::f32 ? 1e-5 : 1e-12;
}

/// Selects an instruction set while it lives.
class Instructions {
 public:
  explicit Instructions(const std::string& name) {
    use_instruction_set(name.empty() ? was_ : name);
  }
  Instructions(const Instructions&) = delete;
  ~Instructions() { use_instruction_set(was_); }

 private:
  std::string was_ = instruction_set();
};

Verdict catching(const std::function<Verdict()>& check) {
  try {
    return check();
  } catch (const Error& error) {
    return {INFINITY, error.what()};
  }
}

}  // namespace

std::vector<Row>& rows() {
  static std::vector<Row> all = [] {
    std::vector<Row> joined;
    for (auto* family : {layout_rows, elementwise_rows, reduction_rows, matmul_rows, image_rows,
                         norm_rows, attention_rows, layer_rows, training_rows}) {
      for (Row& row : family()) joined.push_back(std::move(row));
    }
    return joined;
  }();
  return all;
}

const Row& find_row(const std::string& name) {
  std::string names;
  for (const Row& row : rows()) {
    if (row.name == name) return row;
    names += " " + row.name;
  }
  reject("no op or layer is called '{}'. Choose from:{}", name, names);
}

Verdict compare(const TensorMap& got, const TensorMap& expected, double tolerance, double floor) {
  double largest = 1e-12;
  for (const auto& [name, tensor] : expected) {
    largest = std::max(largest, largest_magnitude(tensor.values<double>()));
  }
  Verdict verdict;
  for (const auto& [name, tensor] : got) {
    if (!expected.contains(name)) return {INFINITY, name + " was not expected"};
    const Shape& shape = expected.at(name).shape();
    if (tensor.shape() != shape) {
      return {INFINITY, fmt::format("{} has shape {}, expected {}", name, tensor.shape(), shape)};
    }
    const auto ours = tensor.values<double>(), theirs = expected.at(name).values<double>();
    // Terms that cancel, as for the bias of attention's keys, are as large as the other results.
    const double own_largest = largest_magnitude(theirs);
    const double scale = own_largest < 1e-12 ? largest : std::max(own_largest, floor * largest);
    double widest = 0;
    size_t at = 0;
    for (size_t i = 0; i < ours.size(); ++i) {
      const double gap = std::isnan(ours[i] - theirs[i]) ? INFINITY : std::abs(ours[i] - theirs[i]);
      if (gap > widest) std::tie(widest, at) = std::pair(gap, i);
    }
    Verdict own{.error = widest / scale};
    if (!(own.error <= (is_real(tensor.dtype()) ? tolerance : 0))) {
      own.failure =
          fmt::format("{} at {} is {:.8g}, expected {:.8g} (error {:.2g}, allowed {:.2g})", name,
                      coordinates(shape, at), ours[at], theirs[at], own.error, tolerance);
    }
    verdict.merge(own);
  }
  return verdict;
}

Verdict check_gradients(const Row& row) {
  Verdict verdict;
  for (const char* text : row.cases) {
    const auto check = [&] {
      Case sample(row, text, {.dtype = DType::f64});
      return gradcheck([&] { return sample.forward(); }, sample.inputs());
    };
    verdict.merge(catching(check), fmt::format("{} '{}': ", row.name, text));
  }
  return verdict;
}

Verdict compare_with_f64(const Row& row, const std::vector<Setting>& settings) {
  struct Reference {
    TensorMap values, results;
  };
  Verdict verdict;
  for (const char* text : row.cases) {
    std::map<DType, Reference> references;  // each type rounds the inputs in its own way
    for (Setting setting : settings) {
      if (row.is_model) setting.dtype = wide(setting.dtype);
      const auto check = [&] {
        const Instructions instructions(setting.instruction_set);
        Reference& reference = references[setting.dtype];
        Case sample(row, text, setting, reference.values);
        const TensorMap results = sample.run();
        if (reference.results.empty()) {
          sample.draw("dy", results.at("output").shape());
          reference = {sample.values(),
                       Case(row, text, {.dtype = DType::f64}, sample.values()).run()};
        }
        return compare(results, reference.results, row.roundings * tolerance_for(setting.dtype),
                       row.is_model ? 0.01 : 0);
      };
      verdict.merge(catching(check), fmt::format("{} '{}' ({}): ", row.name, text, setting.str()));
    }
  }
  return verdict;
}

Verdict check_kernel(const Row& row, const Op& kernel, const Setting& setting) {
  const NoGrad no_grad;
  Verdict verdict;
  for (const char* text : row.cases) {
    const auto check = [&] {
      Case sample({.op = kernel}, text, setting);
      const Tensor expected = Case(row, text, {.dtype = DType::f64}, sample.values()).forward();
      return compare({{"output", sample.forward()}}, {{"output", expected}},
                     row.roundings * tolerance_for(setting.dtype));
    };
    verdict.merge(catching(check), fmt::format("'{}': ", text));
  }
  return verdict;
}

Verdict check_rejections(const Row& row) {
  for (const auto& [text, message] : row.rejects) {
    const Verdict outcome = catching([&, text = text] {
      Case(row, text, {}).run();
      return Verdict{0, "no error"};
    });
    if (!outcome.failure.contains(message)) {
      return {INFINITY, fmt::format("{} '{}': expected an error with \"{}\", got: {}", row.name,
                                    text, message, outcome.failure)};
    }
  }
  return {};
}

}  // namespace ppap::table
