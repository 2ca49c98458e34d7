// Turns --device and --precision into a choice.
#include "ppap/cli/command.h"
#include "tensor/ranks.h"
#include "tensor/threads.h"

namespace ppap::cli {

Compute Common::compute() const {
  const Device chosen = !device.empty() ? Device::parse(device)
                        : int8()        ? Device::cpu()
                                        : Device::best();
  require_input(!int8() || chosen.is_cpu(), "--precision int8 is for the CPU; on a GPU use bf16");
  require_input(!ranks::any(chosen.is_cpu()) || !ranks::any(!chosen.is_cpu()),
                "only some ranks have a usable GPU; --device cuda says why");
  if (device.empty() && !int8() && chosen.is_cpu() && fs::exists("/dev/nvidiactl")) {
    say("warning: this machine's GPU is not usable; `ppap doctor` says why");
  }
  const DType dtype = precision.empty() || int8() ? chosen.fastest_dtype()
                      : precision == "bf16"       ? DType::bf16
                                                  : DType::f32;
  const std::string detail =
      chosen.is_cpu() ? fmt::format(" ({}, threads: {})", instruction_set(), thread_count()) : "";
  say("device: {}{}, precision: {}{}", chosen.str(), detail, int8() ? "int8" : name_of(dtype),
      ranks::count() > 1 ? fmt::format(", ranks: {}", ranks::count()) : "");
  return {chosen, dtype};
}

}  // namespace ppap::cli
