// What every test may use. Tests run from the top of the source tree.
#pragma once

#include <doctest/doctest.h>

#include <string>

#include "tensor/device.h"
#include "tensor/error.h"
#include "tensor/file.h"

namespace ppap::test {

void note_skip(const std::string& reason);

/// Real labelled data: `name` under $PPAP_TEST_DATA, by default ../shared/data. May be absent.
fs::path real_data(const std::string& name);

/// A small file that is committed under tests/fixtures.
inline fs::path fixture(const std::string& name) { return fs::absolute("tests/fixtures") / name; }

/// A new folder that is removed with this object.
struct TempDir {
  TempDir();
  TempDir(const TempDir&) = delete;
  ~TempDir();
  fs::path operator/(const fs::path& name) const { return path / name; }
  fs::path path;
};

/// The message of the `Kind` that `action` throws, or "no error".
template <class Kind = Error, class Action>
std::string message_of(const Action& action) {
  try {
    action();
  } catch (const Kind& error) {
    return error.what();
  }
  return "no error";
}

template <class Check>
void for_each_instruction_set(const Check& check) {
  const std::string usual = instruction_set();
  for (const std::string& set : instruction_sets()) {
    CAPTURE(set);
    use_instruction_set(set);
    check();
  }
  use_instruction_set(usual);
}

}  // namespace ppap::test

/// Ends the test case and reports it as skipped.
#define SKIP(reason) return ::ppap::test::note_skip(reason)
#define SKIP_WITHOUT(file) \
  if (!::ppap::fs::exists(file)) SKIP(::ppap::fs::path(file).string() + " is absent")

#define CHECK_CONTAINS(text, part)                                \
  do {                                                            \
    const auto whole_text = std::string(text);                    \
    CHECK_MESSAGE(whole_text.contains(part), "in: ", whole_text); \
  } while (false)
