// Runs the op table. ROWS=linear,conv2d runs only those rows.
#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <set>

#include "autograd/table/table.h"
#include "tensor/backend.h"
#include "tensor/safetensors.h"
#include "tests/support.h"

namespace ppap::table {
namespace {

void check_each_row(const std::function<Verdict(const Row&)>& check) {
  const char* chosen = std::getenv("ROWS");
  for (const Row& row : rows()) {
    if (chosen && !fmt::format(",{},", chosen).contains("," + row.name + ",")) continue;
    const Verdict verdict = check(row);
    CHECK_MESSAGE(verdict.passed(), verdict.failure);
  }
}

/// The fastest build takes every usage. The others share the code above the kernels with it, so
/// they take the usages that reach a kernel in another way.
void check_instruction_set(const std::string& name) {
  const auto usable = instruction_sets();
  if (!std::ranges::contains(usable, name)) SKIP("this processor lacks " + name);
  std::vector<Setting> settings;
  for (const DType dtype : {DType::f32, DType::bf16}) {
    for (const Setting& setting : every_usage(Device::cpu(), dtype, name)) {
      const bool freezes =
          setting.usage == Usage::first_frozen || setting.usage == Usage::rest_frozen;
      if (!freezes || name == usable.front()) settings.push_back(setting);
    }
  }
  check_each_row([&](const Row& row) { return compare_with_f64(row, settings); });
}

/// The tensors of `file` whose names start with `prefix`, without it.
TensorMap under(const TensorFile& file, const std::string& prefix) {
  TensorMap found;
  for (const auto& [name, tensor] : file.tensors) {
    if (name.starts_with(prefix)) found[name.substr(prefix.size())] = tensor;
  }
  return found;
}

// Each kernel and its number of parameters. One that is missing here leaves Counting abstract.
// clang-format off
#define KERNELS(X)                                                                              \
  X(copy, 2) X(map, 1) X(iota, 1) X(random, 1) X(sum, 4) X(peaks, 3) X(gather, 1)               \
  X(gather_grad, 3) X(matmul, 1) X(epilogue_grad, 1) X(conv, 4) X(conv_input_grad, 4)           \
  X(conv_filter_grad, 4) X(pool, 4) X(pool_grad, 5) X(softmax, 3) X(softmax_grad, 4)            \
  X(attention, 1) X(attention_grad, 5) X(layer_norm, 2) X(layer_norm_grad, 5)                   \
  X(batch_norm_sums, 2) X(batch_norm, 4) X(batch_norm_grad_sums, 5) X(batch_norm_grad, 5)       \
  X(update, 1)
// clang-format on

TEST_CASE("bf16 is the CPU's default only on AMD's, whose bf16 outruns its f32") {
  std::ifstream file("/proc/cpuinfo");
  const std::set<std::string> words(std::istream_iterator<std::string>(file), {});
  const bool is_faster = instruction_set() == "avx512bf16" && words.contains("AuthenticAMD");
  CHECK(Device::cpu().fastest_dtype() == (is_faster ? DType::bf16 : DType::f32));
}

template <int index, class... Types>
std::tuple_element_t<index, std::tuple<Types...>> parameter_of(void (Backend::*)(Types...));

#define PARAMETER(kernel, i) decltype(parameter_of<i>(&Backend::kernel)) a##i
#define ARGUMENT(kernel, i) a##i
#define LIST_1(F, kernel) F(kernel, 0)
#define LIST_2(F, kernel) LIST_1(F, kernel), F(kernel, 1)
#define LIST_3(F, kernel) LIST_2(F, kernel), F(kernel, 2)
#define LIST_4(F, kernel) LIST_3(F, kernel), F(kernel, 3)
#define LIST_5(F, kernel) LIST_4(F, kernel), F(kernel, 4)
#define LIST_6(F, kernel) LIST_5(F, kernel), F(kernel, 5)
#define NAME(kernel, count) #kernel,
#define FORWARD(kernel, count)                                      \
  void kernel(LIST_##count(PARAMETER, kernel)) override {           \
    unreached.erase(#kernel);                                       \
    Device::cpu().backend().kernel(LIST_##count(ARGUMENT, kernel)); \
  }

/// The CPU's kernels, crossed off as they are called.
struct Counting : Backend {
  std::set<std::string> unreached{KERNELS(NAME)};
  KERNELS(FORWARD)
};

}  // namespace

TEST_CASE("every gradient agrees with central differences") { check_each_row(check_gradients); }
TEST_CASE("bad inputs get their messages") { check_each_row(check_rejections); }

TEST_CASE("f64 gives the same results for every usage") {
  const auto settings = every_usage(Device::cpu(), DType::f64);
  check_each_row([&](const Row& row) { return compare_with_f64(row, settings); });
}

TEST_CASE("avx512bf16 agrees with f64") { check_instruction_set("avx512bf16"); }
TEST_CASE("avx512 agrees with f64") { check_instruction_set("avx512"); }
TEST_CASE("avx2 agrees with f64") { check_instruction_set("avx2"); }
TEST_CASE("portable agrees with f64") { check_instruction_set("portable"); }

TEST_CASE("outputs and gradients equal PyTorch's") {
  // Written by bench/op_values.py. Its metadata maps each case's number to "ROW INPUTS".
  const TensorFile file = load_safetensors(test::fixture("ops.safetensors"));
  CHECK(file.metadata.size() > 70);
  for (const auto& [number, line] : file.metadata) {
    const size_t space = line.find(' ');
    Case sample(find_row(line.substr(0, space)), line.substr(space + 1), {.dtype = DType::f64},
                under(file, number + "/in/"));
    const TensorMap ours = sample.run(), theirs = under(file, number + "/out/");
    Verdict verdict;
    verdict.merge(compare(ours, theirs, 1e-10), line + ": ");
    CHECK_MESSAGE(verdict.passed(), verdict.failure);
    CHECK(ours.size() == theirs.size());
  }
}

TEST_CASE("the table reaches every kernel") {
  static Counting counting;
  set_gpu_opener([](int) { return Gpu{Device::cpu().runtime(), counting}; });
  for (const Row& row : rows()) Case(row, row.cases.front(), {.device = Device::cuda()}).run();
  for (const std::string& kernel : counting.unreached) FAIL_CHECK("no row reaches ", kernel);
}

TEST_CASE("results do not depend on the number of threads") {
  const int threads = thread_count();
  check_each_row([](const Row& row) {
    Verdict verdict;
    for (const char* text : row.cases) {
      set_thread_count(1);
      Case alone(row, text, {.dtype = DType::bf16});
      const TensorMap expected = alone.run();
      set_thread_count(3);
      const TensorMap got = Case(row, text, {.dtype = DType::bf16}, alone.values()).run();
      verdict.merge(compare(got, expected, 0), fmt::format("{} '{}': ", row.name, text));
    }
    return verdict;
  });
  set_thread_count(threads);
}

}  // namespace ppap::table
