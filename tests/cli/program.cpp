#include "tests/cli/program.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "data/text.h"

namespace ppap::test {

Json Outcome::json() const {
  require(status == 0, "ppap ended with status {}: {}", status, err);
  return Json::parse(out, "ppap's output");
}

Outcome run_ppap(const Words& arguments, const std::vector<std::string>& environment,
                 const std::function<void(int)>& meanwhile) {
  std::vector<const char*> words{"env"};
  words.reserve(environment.size() + arguments.size() + 3);
  for (const std::string& entry : environment) words.push_back(entry.c_str());
  words.push_back(PPAP_PROGRAM);
  for (const fs::path& argument : arguments) words.push_back(argument.c_str());
  words.push_back(nullptr);

  const TempDir folder;
  const fs::path out = folder / "out", err = folder / "err";
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, out.c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_addopen(&files, STDERR_FILENO, err.c_str(), O_WRONLY | O_CREAT, 0600);
  pid_t child = 0;
  const int error =
      posix_spawnp(&child, "env", &files, nullptr, const_cast<char**>(words.data()), environ);
  posix_spawn_file_actions_destroy(&files);
  if (error == 0 && meanwhile) meanwhile(child);
  int status = 0;
  require(error == 0 && waitpid(child, &status, 0) == child, "cannot run {}", PPAP_PROGRAM);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
          std::string(map_file(out).bytes), std::string(map_file(err).bytes)};
}

std::function<void(int)> after_some_steps(const fs::path& run,
                                          const std::function<void(int)>& action,
                                          const char* awaited) {
  const auto log_size = [=] {
    return fs::exists(run / "log.csv") ? fs::file_size(run / "log.csv") : 0;
  };
  return [=, wanted = log_size() + 600](int child) {
    siginfo_t ended{};
    while ((log_size() < wanted || !fs::exists(run / awaited)) && ended.si_pid == 0) {
      usleep(500);
      waitid(P_PID, child, &ended, WEXITED | WNOHANG | WNOWAIT);
    }
    action(child);
  };
}

std::vector<std::string> as_ranks(int count) {
  // Open MPI does not free what it allocates at start-up.
  std::vector<std::string> words{"ASAN_OPTIONS=detect_leaks=0"};
  for (const std::string_view word : text::split(PPAP_MPIRUN, " ")) words.emplace_back(word);
  if (words.size() == 1) return {};
  words.insert(words.end(), {"-n", std::to_string(count)});
  return words;
}

}  // namespace ppap::test
