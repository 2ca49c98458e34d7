// For cases that run on whichever GPU is linked in: the real one, or the emulation.
#pragma once

#include "autograd/table/table.h"
#include "cuda/gpu.h"
#include "tests/support.h"

namespace ppap::test {

inline const Device gpu = Device::cuda();

/// Why the GPU cannot be used, or "no error".
inline std::string gpu_trouble() {
  cuda::enable();
  return message_of([] { gpu.runtime(); });
}

/// Gives a setting a value while it lives.
template <class T>
class Setting {
 public:
  Setting(T& setting, T value) : setting_(setting), was_(setting) { setting = value; }
  Setting(const Setting&) = delete;
  ~Setting() { setting_ = was_; }

 private:
  T& setting_;
  T was_;
};

/// The table's row `name` with other cases.
inline table::Row row_with(const char* name, std::vector<const char*> cases) {
  table::Row row = table::find_row(name);
  row.cases = std::move(cases);
  return row;
}

inline Verdict on_gpu(const table::Row& row, std::initializer_list<DType> types,
                      std::initializer_list<table::Usage> usages = {table::Usage::plain}) {
  std::vector<table::Setting> settings;
  for (const DType type : types) {
    for (const table::Usage usage : usages) settings.push_back({gpu, type, usage});
  }
  return table::compare_with_f64(row, settings);
}

}  // namespace ppap::test

#define NEED_GPU() \
  if (const std::string why = ::ppap::test::gpu_trouble(); why != "no error") SKIP(why)

#define CHECK_PASSES(...)                             \
  do {                                                \
    const ::ppap::Verdict verdict = (__VA_ARGS__);    \
    CHECK_MESSAGE(verdict.passed(), verdict.failure); \
  } while (false)
