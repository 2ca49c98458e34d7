// libFuzzer's entry point. $PPAP_PARSER names the parser, and $PPAP_SCRATCH a folder for its files.
#include <cstdlib>

#include "tensor/error.h"
#include "tests/fuzz/parsers.h"

extern "C" int LLVMFuzzerTestOneInput(const char* bytes, size_t size) {
  static const ppap::test::Parser parser = ppap::test::parsers().at(std::getenv("PPAP_PARSER"));
  try {
    parser({bytes, size}, std::getenv("PPAP_SCRATCH"));
  } catch (const ppap::InputError&) {
    return 0;  // a refusal is a right answer
  }
  return 0;
}
