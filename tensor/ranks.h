// The processes of one job, as mpirun or srun starts them. Alone, a process is rank 0 of 1, and all
// of this still works. Calls that involve the others must be made by every rank, in the same order,
// from the thread that called `start`.
#pragma once

#include <string>
#include <vector>

#include "tensor/view.h"

namespace ppap::ranks {

/// Joins the job, if a launcher started this process, and shares the machine's cores among the
/// ranks on it. In a build without MPI, a launch as several ranks is an InputError.
void start();
/// Leaves the job. A `status` other than 0 ends all ranks at once, since they may be waiting.
void stop(int status);

int rank();
int count();
/// This process's number among the ranks on its machine, which picks its GPU.
int local_rank();
/// Rank 0, which alone writes files and prints.
inline bool is_leader() { return rank() == 0; }

/// How long a rank waits for the others before it fails: $PPAP_RANK_TIMEOUT seconds, or 600.
double timeout_seconds();

/// A run of items.
struct Share {
  int64_t first = 0, count = 0;
};
/// Run `index` of `parts` that cover `total` items as evenly as can be. It may be empty.
inline Share share(int64_t total, int64_t index = rank(), int64_t parts = count()) {
  const int64_t first = index * total / parts;
  return {first, (index + 1) * total / parts - first};
}

/// Every rank's bytes, by rank.
std::vector<std::string> gather(const std::string& mine);
/// The leader's bytes. Waiting for them also serves as a barrier.
inline std::string from_leader(const std::string& mine) {
  return gather(is_leader() ? mine : "")[0];
}
/// True if any rank says so.
bool any(bool mine);

/// The CPU's Runtime::begin_sum and Runtime::finish_sums.
void begin_host_sum(const View& values);
void finish_host_sums();

}  // namespace ppap::ranks
