// ppap bench loader
#include "ppap/cli/command.h"
#include "ppap/common/progress.h"
#include "ppap/pose/batches.h"

namespace ppap::cli {
namespace {

struct Arguments {
  fs::path data;
  std::string recipe = "paper-vitb";
  std::vector<std::string> assignments;
  double seconds = 2;
};

void time_loader(const Arguments& in, const Common& common) {
  const pose::Recipe recipe = pose::Recipe::load(in.recipe, in.assignments);
  recipe.model.check(recipe.towers, in.recipe);
  const PoseData data = read_for_training(in.data);
  data.findings.reject_problems();
  pose::TrainingBatches batches(data.splits[0], recipe, recipe.model.crop(recipe.towers));
  Loader<TensorMap> loader(std::ref(batches), 0, INT64_MAX, thread_count());
  const auto rate = [&](int64_t least_steps, double least_seconds) {
    const double started = now();
    int64_t crops = 0;
    for (int64_t step = 0; step < least_steps || now() - started < least_seconds; ++step) {
      crops += loader.next().at("images").size(0);
    }
    return crops / (now() - started);
  };
  const double first = rate(batches.order.steps_per_epoch(), 0), later = rate(1, in.seconds);
  common.print(Json::object({{"first_crops_per_second", first}, {"crops_per_second", later}}),
               fmt::format("{:.0f} crops/s in the first epoch, then {:.0f}, on {} threads\n", first,
                           later, thread_count()));
}

void add_bench_loader(Command ppap) {
  const Command loader =
      ppap.add("bench", "Measure speed").add("loader", "Time the making of training batches");
  auto& in = loader.keep<Arguments>();
  loader.option("--data", in.data, "A data set's folder, or one annotation file").required();
  loader.option("--recipe", in.recipe, "A YAML file, or one of " + join(pose::recipe_names()));
  loader.option("--set", in.assignments, "key=value: change one key of the recipe");
  loader.option("--seconds", in.seconds, "To spend after the first epoch").range(0, 3600);
  loader.run([&in](const Common& common) { time_loader(in, common); });
}

const Registration registration(110, add_bench_loader);

}  // namespace
}  // namespace ppap::cli
