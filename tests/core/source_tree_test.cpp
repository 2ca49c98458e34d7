#include <fstream>
#include <map>

#include "tests/support.h"

using namespace ppap;

TEST_CASE("the tour quotes code that is compiled") {
  const MappedFile page = map_file("docs/tour.md"), source = map_file("examples/tour.cpp");
  const std::string_view opening = "```cpp\n";
  int quotes = 0;
  for (size_t at = 0; (at = page.bytes.find(opening, at)) != std::string::npos; ++quotes) {
    at += opening.size();
    const std::string code(page.bytes.substr(at, page.bytes.find("```", at) - at));
    CHECK_MESSAGE(source.bytes.contains(code), code);
  }
  CHECK(quotes >= 4);
}

TEST_CASE("folders include only what lies below them") {
  const std::map<std::string, std::string> allowed{
      {"tensor", "tensor/"},           {"autograd", "autograd/ tensor/"},
      {"nn", "nn/ autograd/ tensor/"}, {"cuda", "cuda/ tensor/"},
      {"data", "data/ tensor/"},       {"ppap", "ppap/ data/ cuda/ nn/ autograd/ tensor/"}};
  for (const auto& [folder, below] : allowed) {
    for (const auto& file : fs::recursive_directory_iterator(folder)) {
      std::ifstream source(file.is_regular_file() ? file.path() : "");
      const std::string opening = "#include \"";
      for (std::string line; std::getline(source, line);) {
        if (!line.starts_with(opening) || !line.contains('/')) continue;
        const std::string top = line.substr(opening.size(), line.find('/') + 1 - opening.size());
        CHECK_MESSAGE(below.contains(top), file.path().string(), ": ", line);
      }
    }
  }
}
