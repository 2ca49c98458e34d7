#define DOCTEST_CONFIG_IMPLEMENT
#include "tests/support.h"

#include <unistd.h>

#include <cstdlib>

#include "tensor/ranks.h"

namespace ppap::test {
namespace {
bool skipped = false;
}

void note_skip(const std::string& reason) {
  skipped = true;
  fmt::print("skipped: {}\n", reason);
}

fs::path real_data(const std::string& name) {
  const char* root = std::getenv("PPAP_TEST_DATA");
  return fs::absolute(root ? root : "../shared/data") / name;
}

TempDir::TempDir() {
  std::string name = fs::temp_directory_path() / "ppap-test-XXXXXX";
  require(mkdtemp(name.data()) != nullptr, "cannot make {}", name);
  path = name;
}

TempDir::~TempDir() {
  std::error_code ignored;
  fs::remove_all(path, ignored);
}

}  // namespace ppap::test

int main(int argc, char** argv) {
  ppap::ranks::start();
  const int status = doctest::Context(argc, argv).run();
  ppap::ranks::stop(status);
  return status == 0 && ppap::test::skipped ? 77 : status;
}
