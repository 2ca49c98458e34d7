// Runs that are stopped, killed, damaged or spread over several ranks.
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>

#include "data/pose_data.h"
#include "tensor/safetensors.h"
#include "tests/pose/animals.h"
#include "tests/pose/compare.h"

namespace ppap::test {
namespace {

Outcome interrupted(const Words& command, const fs::path& run, int signal) {
  return ppap(command, after_some_steps(run, [=](int child) { kill(child, signal); }));
}

/// A run that is long enough to interrupt.
struct LongRun : Animals {
  Words start(const char* name = "run") const {
    return training(name) + Words{"--epochs", "200", "--set", "validate_every=50"};
  }
  void check_each_epoch_is_logged_once() const {
    std::vector<double> steps = logged(run, "step");
    std::erase_if(steps, [](double step) { return std::fmod(step, 2) != 0; });
    REQUIRE(steps.size() == 201);  // the last holds the final scores
    for (int epoch = 0; epoch < 200; ++epoch) REQUIRE(steps[epoch] == 2 * epoch + 2);
  }
  void check_as_if_left_alone() const {
    check_each_epoch_is_logged_once();
    ppap(start("alone")).json();
    CHECK((text_of(run / "model.safetensors") == text_of(path / "alone/model.safetensors")));
  }
  void edit_recipe(const std::string& line, const std::string& replacement) const {
    std::string recipe = text_of(run / "recipe.yaml");
    write_file(run / "recipe.yaml", recipe.replace(recipe.find(line), line.size(), replacement));
  }
  fs::path run = path / "run", newest = run / "checkpoint.safetensors";
  Words resume{"train", "--resume", run};
};

TEST_CASE("a run that is killed, moved and stopped ends bit for bit as one left alone") {
  const LongRun it;
  CHECK(interrupted(it.start("first"), it / "first", SIGKILL).status == 128 + SIGKILL);
  fs::rename(it / "first", it.run);
  // As if that had come during the first save.
  fs::remove(it.run / "checkpoint.previous.safetensors");
  fs::remove(it.newest);
  write_file(it.run / "checkpoint.safetensors.1.part", "draft");
  for (const int signal : {SIGTERM, SIGINT}) {
    const Outcome stopped = interrupted(it.resume, it.run, signal);
    CHECK(stopped.status == 1);
    CHECK_CONTAINS(stopped.err, "ppap train --resume");
  }
  CHECK(interrupted(it.resume, it.run, SIGKILL).status == 128 + SIGKILL);
  CHECK(ppap(it.resume).json()["resumed_step"].integer(0) >= 10);
  it.check_as_if_left_alone();
  CHECK(!fs::exists(it.run / "checkpoint.safetensors.1.part"));
  CHECK(ppap(it.resume).json()["resumed_step"].integer(0) == 400);
}

TEST_CASE("a cut or altered checkpoint falls back to the one before, and says so") {
  const LongRun it;
  interrupted(it.start(), it.run, SIGTERM);
  interrupted(it.resume, it.run, SIGTERM);
  const std::function<void(std::string&)> damages[] = {
      [](std::string& bytes) { bytes.resize(bytes.size() / 2); },
      [](std::string& bytes) { bytes[bytes.size() - 4000] ^= 16; },
      [](std::string& bytes) { bytes[bytes.find("step: ") + 6] ^= 1; }};
  for (const auto& damage : damages) {
    std::string bytes = text_of(it.newest);
    damage(bytes);
    write_file(it.newest, bytes);
    CHECK_CONTAINS(interrupted(it.resume, it.run, SIGTERM).err, "going back to the previous");
  }
  ppap(it.resume).json();
  it.check_as_if_left_alone();
}

TEST_CASE("a picture that vanishes stops the run, which goes on once it is back") {
  const LongRun it;
  // Pictures are cached, so only validation reads one again.
  const fs::path picture = read_for_scoring(it.data).splits[0].images[0].path;
  const auto hide = [&](int) { fs::rename(picture, it / "hidden"); };
  const Outcome outcome = ppap(it.start(), after_some_steps(it.run, hide));
  CHECK(outcome.status == 2);
  CHECK_CONTAINS(outcome.err, picture.filename().string());
  fs::rename(it / "hidden", picture);
  ppap(it.resume).json();
  it.check_as_if_left_alone();
}

TEST_CASE("a full disk stops the run, which goes on from its last checkpoint") {
  const LongRun it;
  // A limit on the size of files stands in for it: the log still fits, and a checkpoint does not.
  const auto fill_disk = [](int child) {
    const rlimit tight{60'000, 60'000};
    prlimit(child, RLIMIT_FSIZE, &tight, nullptr);
  };
  const auto usual = std::signal(SIGXFSZ, SIG_IGN);
  const Outcome stopped =
      ppap(it.start(), after_some_steps(it.run, fill_disk, "checkpoint.safetensors"));
  std::signal(SIGXFSZ, usual);
  CHECK(stopped.status == 1);
  CHECK_CONTAINS(stopped.err, "File too large");
  CHECK(ppap(it.resume).json()["resumed_step"].integer(0) > 0);
  it.check_as_if_left_alone();
}

TEST_CASE("the best model is kept, across a resume, when training then goes wrong") {
  const LongRun it;
  // Sigmas so wide that even this model has an AP.
  write_file(it / "loose.yaml", "sigmas: 0.25");
  const auto stop = [](int child) { kill(child, SIGTERM); };
  ppap(it.start() + Words{"--skeleton", it / "loose.yaml"},
       after_some_steps(it.run, stop, "model.safetensors"));
  const std::string best = text_of(it.run / "model.safetensors");
  it.edit_recipe("weight_decay: 2.5e-05", "weight_decay: 100");

  const Json result = ppap(it.resume).json();
  const std::vector<double> scores = logged(it.run, "AP");
  REQUIRE(scores.size() == 4);
  CHECK(scores.back() < scores.front());
  CHECK(result["AP"].number(-1) == doctest::Approx(std::ranges::max(scores)));
  CHECK((text_of(it.run / "model.safetensors") == best));
}

TEST_CASE("a run that diverges names the term and stops, leaving its last good checkpoint") {
  const LongRun it;
  interrupted(it.start(), it.run, SIGTERM);
  const std::string good = text_of(it.newest);
  it.edit_recipe("beta: 1e-05", "beta: 1e300");
  const Outcome outcome = ppap(it.resume);
  CHECK(outcome.status == 1);
  CHECK_CONTAINS(outcome.err, "not finite (gradient_norm, loss)");
  CHECK((text_of(it.newest) == good));
}

TEST_CASE("a checkpoint of version 1 resumes, but not on other labels or as a newer version") {
  const TempDir folder;
  const fs::path run = folder / "run", checkpoint = run / "checkpoint.safetensors";
  fs::copy(fixture("pose/run-v1"), run);
  const Words resume{"train", "--resume", run};
  const std::string saved = text_of(checkpoint), settings = text_of(run / "run.yaml");

  TensorFile newer = load_safetensors(checkpoint);
  newer.metadata["version"] = "2";
  save_safetensors(checkpoint, newer);
  CHECK_CONTAINS(refusal(resume), "format version 2");
  write_file(checkpoint, saved);

  const Animals others;
  write_file(run / "run.yaml", "data: " + others.data.string());
  CHECK_CONTAINS(refusal(resume), "labels have changed");
  write_file(run / "run.yaml", settings);

  const Json result = ppap(resume).json();
  CHECK(result["resumed_step"].integer(0) > 0);
  CHECK(result["steps"].integer(0) == 60);
}

/// Each rank writes its process id to `folder`/rankN.
Outcome on_ranks(int count, const fs::path& folder, const Words& arguments,
                 const std::function<void(int)>& meanwhile = {}) {
  std::vector<std::string> launcher = as_ranks(count);
  launcher.insert(launcher.end(),
                  {"sh", "-c", R"(echo $$ > "$0/rank$OMPI_COMM_WORLD_RANK"; exec "$@")", folder});
  return run_ppap(arguments + Words{"--threads", "1", "--device", "cpu", "--json"}, launcher,
                  meanwhile);
}

TEST_CASE("2 and 3 ranks train and score as one process does") {
  if (as_ranks(2).empty()) SKIP("built without MPI");
  // A last batch of one leaves ranks with no sample, and so do two batches to score.
  const Animals animals(5, 7);
  const Words options{"--precision", "f32", "--set", "learning_rate=1e-3"};
  ppap(animals.training("1") + options).json();
  const Words eval{"eval", animals / "1", "--data", animals.data, "--batch", "4", "--sample"};
  const Json alone = ppap(eval + Words{"--save-predictions", animals / "1.json"}).json();
  CHECK(alone["instances"].integer(0) == 7);
  for (const int count : {2, 3}) {
    const std::string name = std::to_string(count);
    on_ranks(count, animals.path, animals.training(name) + options).json();
    for (const char* column : {"loss", "gradient_norm"}) {
      CHECK(relative_error(tensor_of(logged(animals / name, column)),
                           tensor_of(logged(animals / "1", column))) < 1e-3);
    }
    const fs::path saved = animals / (name + ".json");
    const Outcome scored = on_ranks(count, animals.path, eval + Words{"--save-predictions", saved});
    CHECK(scored.json().dump() == alone.dump());
    CHECK((text_of(saved) == text_of(animals / "1.json")));
  }
}

TEST_CASE("a killed rank ends the job, which resumes on another number of ranks") {
  if (as_ranks(2).empty()) SKIP("built without MPI");
  const LongRun it;
  const auto signal_rank = [&](const char* rank, int signal) {
    const auto send = [&it, rank, signal](int) { kill(std::stoi(text_of(it / rank)), signal); };
    return after_some_steps(it.run, send, "checkpoint.safetensors");
  };
  CHECK(on_ranks(2, it.path, it.start(), signal_rank("rank1", SIGKILL)).status != 0);
  const Outcome stopped = on_ranks(3, it.path, it.resume, signal_rank("rank2", SIGTERM));
  CHECK_CONTAINS(stopped.err, ", from step ");
  CHECK_CONTAINS(stopped.err, "stopped at step ");
  const int64_t step = std::stoi(stopped.err.substr(stopped.err.find("stopped at step ") + 16));
  CHECK(ppap(it.resume).json()["resumed_step"].integer(0) == step);
  it.check_each_epoch_is_logged_once();
}

}  // namespace
}  // namespace ppap::test
