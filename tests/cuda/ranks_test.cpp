// Runs as each rank of an mpirun job, on the emulated GPU.
#include "tests/cuda/emulation/controls.h"
#include "tests/cuda/support.h"
#include "tests/ranks/gradients.h"

namespace ppap::test {

using emulation::controls;
using emulation::counts;

TEST_CASE("ranks on GPUs train as one process does, eager and captured") {
  cuda::enable();
  for (const bool reversed : {false, true}) {
    const Setting order(controls.reversed, reversed);
    const emulation::Counts before = counts;
    check_ranks_follow_one_process(Device::parse("cuda"));
    CHECK(counts.sums > before.sums);
    CHECK(counts.replays == before.replays + 4);
  }
}

// The last case, since it ends the ranks' connection.
TEST_CASE("a rank that waits too long for the others stops, as does one whose network breaks") {
  Runtime& runtime = Device::parse("cuda").runtime();
  const Setting stalled(controls.stalled, true);
  const Setting broken(controls.network_broken, ranks::is_leader());
  setenv("PPAP_RANK_TIMEOUT", "0.05", 1);
  CHECK_CONTAINS(message_of([&] { runtime.synchronize(); }),
                 ranks::is_leader() ? "the network broke" : "one has stalled");
  unsetenv("PPAP_RANK_TIMEOUT");
}

}  // namespace ppap::test
