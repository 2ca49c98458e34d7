// ppap gradcheck, as a user runs it.
#include "tests/cli/program.h"

namespace ppap::test {

TEST_CASE("ppap gradcheck passes at least 50 named checks") {
  const Json result = run_ppap({"gradcheck", "--device", "cpu", "--json"}).json();
  CHECK(result["passed"].items().size() >= 50);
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

}  // namespace ppap::test
