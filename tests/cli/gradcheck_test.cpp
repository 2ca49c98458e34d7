// ppap gradcheck and ppap bench op, as a user runs them.
#include "tests/cli/program.h"

namespace ppap::test {

TEST_CASE("ppap gradcheck passes at least 50 named checks") {
  const Json result = run_ppap({"gradcheck", "--device", "cpu", "--json"}).json();
  CHECK(result["passed"].items().size() >= 50);
  CHECK_CONTAINS(result["passed"].dump(), "\"ppap_vit\"");
  CHECK(result["failed"].dump() == "[]");
}

TEST_CASE("ppap gradcheck runs the rows that are named, and refuses unknown ones") {
  const Outcome chosen = run_ppap({"gradcheck", "softmax", "Linear", "--device", "cpu"});
  CHECK(chosen.status == 0);
  CHECK_CONTAINS(chosen.out, "2 passed, 0 failed");

  const Outcome unknown = run_ppap({"gradcheck", "sofmax"});
  CHECK(unknown.status == 2);
  CHECK_CONTAINS(unknown.err, "no op or layer is called 'sofmax'");
}

TEST_CASE("ppap bench op times each pass of any shape") {
  const Json result = run_ppap({"bench", "op", "linear", "x=[9,8]", "weight=[7,8]:weight",
                                "--seconds", "0", "--device", "cpu", "--json"})
                          .json();
  const std::vector<Json>& timings = result["timings"].items();
  REQUIRE(timings.size() == 3);
  CHECK(timings[2]["pass"].text() == "dW");
  CHECK(timings[0]["GFLOP/s"].number(0) * timings[0]["seconds"].number(0) * 1e9 ==
        doctest::Approx(2 * 9 * 8 * 7));
  CHECK(timings[0]["share_of_peak"].number(0) > 0);
}

TEST_CASE("ppap bench op explains inputs that it cannot use") {
  const std::pair<const char*, const char*> mistakes[] = {
      {"x=[2,3", "is not closed"},
      {"x=[2,-3]", "'-3' in [2,-3] is not a size"},
      {"x=[2,3]:wieght", "':wieght' is not one of"},
      {"x=[99999,99999]", "more than 2^30 elements"},
      {"x=[2,3] weight=[4,5]", "does not fit a weight"},
      {"y=[2,3]", "for example: x=["}};
  for (const auto& mistake : mistakes) {
    const Outcome outcome = run_ppap({"bench", "op", "linear", mistake.first});
    CHECK(outcome.status == 2);
    CHECK_CONTAINS(outcome.err, mistake.second);
  }
}

}  // namespace ppap::test
