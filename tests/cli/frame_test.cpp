// The command-line frame, and the settings, JSON and durations under it.
#include <cmath>

#include "ppap/cli/command.h"
#include "ppap/common/settings.h"
#include "tensor/philox.h"
#include "tests/cli/program.h"

using namespace ppap;
using Strings = std::vector<std::string>;

namespace {

struct Arguments {
  std::vector<fs::path> inputs;
  Strings sets, labels;
  std::vector<int> seeds{1, 2, 3};
  std::string mode;
  int batch = 8;
  uint64_t seed = 0;
  double seconds = 0;
} seen;

void add_sample(cli::Command ppap) {
  const cli::Command sample = ppap.add("group", "A group").add("sample", "A command");
  auto& arguments = sample.keep<Arguments>();
  sample.option("INPUT", arguments.inputs, "").required();
  sample.option("--set", arguments.sets, "");
  sample.list("--labels", arguments.labels, "");
  sample.list("--seeds", arguments.seeds, "");
  sample.option("--mode", arguments.mode, "").one_of({"fine", "fail", "reject"});
  sample.option("--seed", arguments.seed, "");
  sample.duration("--time", arguments.seconds, "")
      .excludes(sample.option("--batch", arguments.batch, "").range(1, 64));
  sample.run([&](const cli::Common&) {
    require(arguments.mode != "fail", "failed");
    require_input(arguments.mode != "reject", "rejected");
    seen = arguments;
  });
}
const cli::Registration registration(0, add_sample);

int status_of(std::vector<const char*> words) {
  words.insert(words.begin(), {"ppap", "group", "sample"});
  return cli::run_program(words.size(), words.data());
}

struct Recipe {
  enum class Fusion { ensemble, attention } fusion = Fusion::ensemble;
  int epochs = 1, width = 64;
  double rate = 0.1;
  bool flip = true;
  std::string phrase;
  std::vector<int> stages;
  Settings settings;

  Recipe() {
    settings.bind("fusion", fusion, {"ensemble", "attention"});
    settings.bind("epochs", epochs).range(1, 100);
    settings.bind("head.width", width);
    settings.bind("rate", rate);
    settings.bind("flip", flip);
    settings.bind("phrase", phrase);
    settings.bind("stages", stages).range(1);
  }
};

}  // namespace

TEST_CASE("options fill their fields") {
  REQUIRE(status_of({"--set", "a=1,2", "x", "--set", "b=[3]", "--labels", "red fox, owl", "y",
                     "--time", "1h30m", "--mode", "FINE", "--seed", "010"}) == 0);
  CHECK(seen.inputs == std::vector<fs::path>{"x", "y"});
  CHECK(seen.sets == Strings{"a=1,2", "b=[3]"});
  CHECK(seen.labels == Strings{"red fox", "owl"});
  CHECK(seen.seeds == std::vector{1, 2, 3});
  CHECK(seen.seconds == 5400);
  CHECK(seen.mode == "fine");
  CHECK(seen.seed == 10);
  REQUIRE(status_of({"x", "--seeds", "7,8"}) == 0);
  CHECK(seen.seeds == std::vector{7, 8});
}

TEST_CASE("bad usage ends with status 2, and failure with 1") {
  CHECK(status_of({"x", "--mode", "fail"}) == 1);
  CHECK(status_of({"x", "--mode", "reject"}) == 2);
  CHECK(status_of({}) == 2);
  for (const char* flag : {"--batch=0", "--batch=1.5", "--seed=-1", "--time=soon", "--mode=other",
                           "--bacth=2", "--precision=int8", "--threads=0", "--seeds=1,x"}) {
    CHECK_MESSAGE(status_of({"x", flag}) == 2, flag);
  }
  CHECK(status_of({"x", "--time=1m", "--batch=2"}) == 2);
}

TEST_CASE("the program gives its version, and names an unknown flag") {
  CHECK(test::run_ppap({"--version"}).out.starts_with("ppap 0."));
  CHECK(test::run_ppap({}).status == 2);
  const test::Outcome outcome = test::run_ppap({"--verison"});
  CHECK(outcome.status == 2);
  CHECK(outcome.out.empty());
  CHECK_CONTAINS(outcome.err, "unknown flag '--verison'; did you mean '--version'?");
}

TEST_CASE("durations") {
  CHECK(parse_duration("90") == 90);
  CHECK(parse_duration("30M") == 1800);
  CHECK(parse_duration("1.5h") == 5400);
  for (const char* text : {"", "0", "-5m", "m", "1h30", "5x", "nan", "inf", "1e3"}) {
    CHECK_THROWS_AS(parse_duration(text), InputError);
  }
  for (const int seconds : {1, 59, 60, 185, 3600, 7800}) {
    CHECK(parse_duration(format_duration(seconds)) == seconds);
  }
}

TEST_CASE("settings read YAML as people save it") {
  Recipe recipe;
  recipe.settings.read(
      "\xEF\xBB\xBF# note\r\nfusion: Attention\r\n\r\nhead:\r\n  width: 8\r\nrate: 3e-4\r\n"
      "flip: False\r\nstages: [1, 2]\r\n",
      "r.yaml");
  recipe.settings.set("phrase={} texture: #1");
  CHECK(recipe.settings.yaml() ==
        "fusion: attention\nepochs: 1\nhead.width: 8\nrate: 0.0003\nflip: false\n"
        "phrase: \"{} texture: #1\"\nstages: [1, 2]\n");
  recipe.settings.set("stages=3, 4,5");
  CHECK(recipe.stages == std::vector{3, 4, 5});
  recipe.settings.set("stages=[]");
  CHECK(recipe.stages.empty());
}

TEST_CASE("printed settings read back exactly") {
  Rng rng(1);
  for (int trial = 0; trial < 50; ++trial) {
    Recipe first, second;
    first.rate = std::exp(30 * rng.normal());
    for (int i = rng.below(9); i > 0; --i) first.phrase += static_cast<char>(1 + rng.below(126));
    second.settings.read(first.settings.yaml(), "r.yaml");
    CHECK(second.rate == first.rate);
    CHECK(second.phrase == first.phrase);
  }
}

TEST_CASE("bad settings name their place and cause") {
  const auto message = [](const std::string& yaml) {
    return test::message_of<InputError>([&] { Recipe().settings.read(yaml, "r.yaml"); });
  };
  CHECK(message("rate: 1\nepoch: 2") == "r.yaml:2: unknown key 'epoch'; did you mean 'epochs'?");
  CHECK_CONTAINS(message("width: 2"), "did you mean 'head.width'");
  CHECK_CONTAINS(message("epochs: 0"), "from 1 to 100, not '0'");
  CHECK_CONTAINS(message("epochs: 2.5"), "a whole number");
  CHECK_CONTAINS(message("epochs:"), "not empty");
  CHECK_CONTAINS(message("rate: nan"), "finite");
  CHECK_CONTAINS(message("stages: [1, 0]"), "at least 1");
  CHECK_CONTAINS(message("fusion: mean"), "one of ensemble, attention");
  CHECK_CONTAINS(message("rate: 1\nrate: 2"), "set twice");
  CHECK_CONTAINS(message("rate: [1"), "not valid YAML");
  CHECK_CONTAINS(message("head: &a {width: *a}"), "a whole number");
  CHECK_CONTAINS(message("just words"), "key: value");
}

TEST_CASE("JSON keeps text as text, and refuses deep nesting") {
  const Json value = Json::object(
      {{"b", "say \"hi\"\n"}, {"a", std::vector{1.5, std::nan("")}}, {"n", 3}, {"t", true}});
  CHECK(value.dump() == R"({"b": "say \"hi\"\n", "a": [1.5, null], "n": 3, "t": true})");
  const Json back = Json::parse(value.dump(), "x");
  CHECK(back["b"].text() == "say \"hi\"\n");
  CHECK(back["a"].items().at(0).number(0) == 1.5);
  CHECK(back["absent"]["deeper"].is_null());
  CHECK_THROWS_AS(Json::parse(std::string(65, '[') + std::string(65, ']'), "x"), InputError);
  CHECK_THROWS_AS(Json::parse("{", "x"), InputError);
}
