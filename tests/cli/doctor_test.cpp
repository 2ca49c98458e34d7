#include "tests/cli/program.h"

using namespace ppap::test;

TEST_CASE("without a GPU, doctor says why and checks the CPU's kernels") {
  const std::vector<std::string> hidden{"CUDA_VISIBLE_DEVICES="};
  const Outcome outcome = run_ppap({"doctor", "softmax", "--json"}, hidden);
  const ppap::Json report = outcome.json();
  CHECK(report["device"].text() == "cpu");
  CHECK(report["passed"].dump() == R"(["softmax"])");
  const std::string reason = report["found"]["GPU"].text();
  CHECK((reason.starts_with("cannot use cuda:0: ") || reason.contains("without CUDA")));

  const Outcome refused = run_ppap({"doctor", "softmax", "--device", "cuda"}, hidden);
  CHECK(refused.status == 2);
  CHECK_CONTAINS(refused.err, reason);
}
