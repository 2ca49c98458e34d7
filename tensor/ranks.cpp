#include "tensor/ranks.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <thread>

#include "tensor/error.h"
#include "tensor/threads.h"

#ifdef PPAP_MPI
#include <mpi.h>
#include <sched.h>
#endif

namespace ppap::ranks {
namespace {

int own_rank = 0, rank_count = 1, own_local_rank = 0;

/// As Open MPI, MPICH and srun each announce it.
int launched_count() {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (const char* value = std::getenv(name)) return std::strtol(value, nullptr, 10);
  }
  return 1;
}

}  // namespace

int rank() { return own_rank; }
int count() { return rank_count; }
int local_rank() { return own_local_rank; }

double timeout_seconds() {
  const char* text = std::getenv("PPAP_RANK_TIMEOUT");
  if (!text) return 600;
  char* unread = nullptr;
  const double seconds = std::strtod(text, &unread);
  require_input(seconds > 0 && !*unread, "PPAP_RANK_TIMEOUT must be a positive number of seconds");
  return seconds;
}

bool any(bool mine) {
  float votes = mine;
  begin_host_sum(View::dense(&votes, DType::f32, {1}));
  finish_host_sums();
  return votes > 0;
}

#ifdef PPAP_MPI

namespace {

std::vector<MPI_Request> pending;

/// MPI moves data only while it is called.
bool advance() {
  int done = 0;
  MPI_Testall(static_cast<int>(pending.size()), pending.data(), &done, MPI_STATUSES_IGNORE);
  if (done) pending.clear();
  return done;
}

void await_pending() {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = Clock::now();
  for (const double limit = timeout_seconds(); !advance();) {
    const double waited = std::chrono::duration<double>(Clock::now() - start).count();
    require(waited < limit,
            "rank {} waited {} s for the others, so one has stalled; resume the run, or raise "
            "PPAP_RANK_TIMEOUT",
            own_rank, limit);
    if (waited > 1) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    std::this_thread::yield();
  }
}

}  // namespace

void start() {
  const int launched = launched_count();
  if (launched <= 1 || rank_count > 1) return;
  int threading = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &threading);
  MPI_Comm_rank(MPI_COMM_WORLD, &own_rank);
  MPI_Comm_size(MPI_COMM_WORLD, &rank_count);
  require_input(rank_count == launched,
                "{} processes were launched, but MPI joined {}; use this MPI's own mpirun, or "
                "srun --mpi=pmix",
                launched, rank_count);

  char name[MPI_MAX_PROCESSOR_NAME] = {};
  int length = 0;
  MPI_Get_processor_name(name, &length);
  const std::vector<std::string> machines = gather(name);
  own_local_rank = std::count(machines.begin(), machines.begin() + own_rank, name);

  std::string cores = name;
#ifdef __linux__
  cpu_set_t mask = {};
  sched_getaffinity(0, sizeof mask, &mask);
  cores.append(reinterpret_cast<const char*>(&mask), sizeof mask);
#endif
  set_thread_count(std::max<int>(1, thread_count() / std::ranges::count(gather(cores), cores)));
}

void stop(int status) {
  if (rank_count == 1) return;
  status == 0 ? MPI_Finalize() : MPI_Abort(MPI_COMM_WORLD, status);
}

std::vector<std::string> gather(const std::string& mine) {
  if (rank_count == 1) return {mine};
  require(mine.size() <= INT32_MAX / rank_count, "ranks: {} bytes are too many to gather",
          mine.size());
  const int size = static_cast<int>(mine.size());
  std::vector<int> sizes(rank_count), starts(rank_count + 1);
  MPI_Iallgather(&size, 1, MPI_INT, sizes.data(), 1, MPI_INT, MPI_COMM_WORLD,
                 &pending.emplace_back());
  await_pending();
  for (int i = 0; i < rank_count; ++i) starts[i + 1] = starts[i] + sizes[i];
  std::string all(starts.back(), 0);
  MPI_Iallgatherv(mine.data(), size, MPI_BYTE, all.data(), sizes.data(), starts.data(), MPI_BYTE,
                  MPI_COMM_WORLD, &pending.emplace_back());
  await_pending();
  std::vector<std::string> pieces(rank_count);
  for (int i = 0; i < rank_count; ++i) pieces[i] = all.substr(starts[i], sizes[i]);
  return pieces;
}

void begin_host_sum(const View& values) {
  if (rank_count == 1) return;
  require(values.size() <= INT32_MAX, "ranks: {} values are too many for one sum", values.size());
  MPI_Iallreduce(MPI_IN_PLACE, values.data, static_cast<int>(values.size()),
                 values.dtype == DType::f64 ? MPI_DOUBLE : MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD,
                 &pending.emplace_back());
  advance();
}

void finish_host_sums() {
  if (!pending.empty()) await_pending();
}

#else

void start() {
  require_input(launched_count() <= 1,
                "{} ranks were launched, but this program was built without MPI; install "
                "libopenmpi-dev and build it again",
                launched_count());
}
void stop(int) {}
std::vector<std::string> gather(const std::string& mine) { return {mine}; }
void begin_host_sum(const View&) {}
void finish_host_sums() {}

#endif

}  // namespace ppap::ranks
