// ppap doctor: what is installed, why a GPU is not usable, and whether the kernels are right.
#include <cstdlib>

#include "autograd/table/table.h"
#include "cuda/gpu.h"
#include "ppap/cli/command.h"
#include "ppap/common/settings.h"
#include "tensor/backend.h"

namespace ppap::cli {
namespace {

using Facts = std::vector<std::pair<std::string, std::string>>;

Facts look_around(const std::string& wanted_device) {
  // NOLINTNEXTLINE(bugprone-command-processor): the command is a constant
  const bool has_ffmpeg = std::system("command -v ffmpeg > /dev/null") == 0;
  Facts facts{{"Processor", Device::cpu().runtime().description()},
              {"Instruction sets", join(instruction_sets())},
              {"Threads", std::to_string(thread_count())},
              {"ffmpeg", has_ffmpeg ? "found" : "not found, so video cannot be read"}};
#ifdef PPAP_WITH_CUDA
  for (auto& fact : cuda::installation()) facts.push_back(std::move(fact));
#endif
  try {
    const Device gpu = Device::parse(wanted_device.starts_with("cuda") ? wanted_device : "cuda");
    facts.emplace_back("GPU", gpu.str() + " is usable");
  } catch (const InputError& error) {
    facts.emplace_back("GPU", error.what());
  }
  return facts;
}

/// With `large`, on the shapes that the benchmarks time.
Verdict check_row(table::Row row, Device device, const std::vector<DType>& types, bool large) {
  std::vector<table::Setting> settings;
  for (const DType type : types) {
    for (const table::Setting& setting : table::every_usage(device, type)) {
      if (!large || setting.usage == table::Usage::plain) settings.push_back(setting);
    }
  }
  if (large) row.cases = row.bench;
  return table::compare_with_f64(row, settings);
}

struct Arguments {
  std::vector<std::string> names;
  bool large = false;
};

void examine(const Arguments& in, const Common& common) {
  std::vector<table::Row> rows = in.names.empty() ? table::rows() : std::vector<table::Row>();
  for (const std::string& name : in.names) rows.push_back(table::find_row(name));
  if (in.large) std::erase_if(rows, [](const table::Row& row) { return row.bench.empty(); });
  require_input(!rows.empty(), "--large: {} has no large shapes", join(in.names));

  // Said at once, since a broken driver may hang or end the process.
  Json found = Json::object();
  for (const auto& [name, value] : look_around(common.device)) {
    say("{:<18}{}", name, value);
    found.set(name, value);
  }
  const auto [device, dtype] = common.compute();
  const auto types =
      common.precision.empty() ? std::vector{DType::f32, DType::bf16} : std::vector{dtype};

  std::vector<std::string> passed, failed;
  const auto note = [&](const std::string& name, const std::string& failure) {
    if (!failure.empty()) say("FAILED {}", failure);
    (failure.empty() ? passed : failed).push_back(name);
  };
#ifdef PPAP_WITH_CUDA
  if (!device.is_cpu()) {
    const std::string wrong = join(cuda::misread_instructions());
    note("PTX", wrong.empty() ? "" : "PTX instructions: " + wrong);
  }
#endif
  for (const table::Row& row : rows)
    note(row.name, check_row(row, device, types, in.large).failure);

  common.print(
      Json::object(
          {{"found", found}, {"device", device.str()}, {"passed", passed}, {"failed", failed}}),
      fmt::format("Kernels on {} against the CPU's f64: {} passed, {} failed\n", device.str(),
                  passed.size(), failed.size()));
  require(failed.empty(), "wrong on {}: {}.{}", device.str(), join(failed),
          device.is_cpu() ? " PPAP_ISA chooses other kernels"
                          : " PPAP_CUDA_OFF=cublas,cudnn,flash chooses plainer kernels");
}

void add_doctor(Command ppap) {
  const Command doctor =
      ppap.add("doctor", "Say what is installed, and compare each kernel with the CPU's");
  auto& in = doctor.keep<Arguments>();
  doctor.option("NAME", in.names, "Ops or layers, such as conv2d; by default all");
  doctor.flag("--large", in.large, "Use the models' real shapes, which takes minutes");
  doctor.run([&in](const Common& common) { examine(in, common); });
}

const Registration registration(120, add_doctor);

}  // namespace
}  // namespace ppap::cli
