#include "tests/fuzz/parsers.h"
#include "tests/support.h"

using namespace ppap;
using namespace ppap::test;

TEST_CASE("each parser reads its good inputs, and refuses its bad ones") {
  for (const auto& entry : parsers()) {
    for (const fs::path& input : fs::directory_iterator("tests/fuzz/inputs/" + entry.first)) {
      const TempDir folder;
      const std::string message =
          message_of<InputError>([&] { entry.second(map_file(input).bytes, folder.path); });
      const bool is_good = input.filename().string().starts_with("good-");
      CHECK_MESSAGE((message == "no error") == is_good, input.string(), ": ", message);
    }
  }
}
