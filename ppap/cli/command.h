// The command line. Each command is a small file in this folder:
//
//   void add_count(Command ppap) {
//     struct Arguments { fs::path data; int limit = 10; };
//     const Command count = ppap.add("count", "Count the pictures in a folder");
//     auto& arguments = count.keep<Arguments>();
//     count.option("DATA", arguments.data, "The folder").required();
//     count.option("--limit", arguments.limit, "Stop at this many").range(1, 1e6);
//     count.run([&](const Common& common) { common.print(Json::object({{"n", 3}}), "3\n"); });
//   }
//   const Registration registration(50, add_count);
//
// An InputError ends the program with status 2, and any other exception with 1.
#pragma once

#include <functional>
#include <memory>
#include <variant>

#include "ppap/common/json.h"
#include "ppap/common/progress.h"
#include "tensor/device.h"
#include "tensor/file.h"

namespace CLI {
class App;
class Option;
}  // namespace CLI

namespace ppap::cli {

struct Compute {
  Device device;
  DType dtype = DType::f32;
};

/// The flags that every command takes. --threads has already been applied.
struct Common {
  std::string device, precision;  // as given, or empty
  int threads = 0;
  bool json = false;

  bool int8() const { return precision == "int8"; }
  /// Chooses the device and precision, and says which. Call it once, before computing. Under
  /// int8, the type is that of everything but the linear layers.
  Compute compute() const;
  /// Writes a command's result to stdout: `object` under --json, and otherwise `text` as it is.
  /// Only the leading rank writes.
  void print(const Json& object, const std::string& text) const;
};

class Option {
 public:
  explicit Option(CLI::Option* option) : option_(option) {}

  Option required() const;
  /// Inclusive; for a list, of each item.
  Option range(double low, double high) const;
  /// Letter case does not matter.
  Option one_of(const std::vector<std::string>& names) const;
  Option excludes(Option other) const;
  /// Lets a named vector take several values at once: --data a b.
  Option several() const;
  /// Whether the user gave it. For use inside `run`.
  bool given() const;

 private:
  CLI::Option* option_;
};

class Command {
 public:
  struct Program;
  Command(CLI::App* app, Program* program) : app_(app), program_(program) {}

  /// A subcommand. Adding a name again gives the same one, so files can share a group.
  Command add(const std::string& name, const std::string& description) const;

  /// A T that lives as long as the program, for options to fill.
  template <class T>
  T& keep() const {
    const auto value = std::make_shared<T>();
    hold(value);
    return *value;
  }

  /// "--name", or a positional "NAME". The field's present value is the default. A positional
  /// vector takes all remaining arguments; a named one takes one value each time it is given.
  template <class T>
  Option option(const std::string& name, T& field, const std::string& help) const {
    return bind(name, &field, help, false);
  }
  /// A vector from values with commas between them: --seeds 1,2,3.
  template <class T>
  Option list(const std::string& name, std::vector<T>& field, const std::string& help) const {
    return bind(name, &field, help, true);
  }
  /// Such as 90s, 30m or 1h30m.
  Option duration(const std::string& name, double& seconds, const std::string& help) const;
  Option flag(const std::string& name, bool& field, const std::string& help) const;

  /// Says that the command divides its work among ranks. Any other refuses to run as several.
  void allow_ranks() const;
  /// Says that the command follows `Common::int8`. Any other refuses that precision.
  void allow_int8() const;
  /// What the command does. Adds the common flags, so call it after the options.
  void run(std::function<void(const Common&)> action) const;

 private:
  using Field = std::variant<std::string*, fs::path*, int*, int64_t*, uint64_t*, double*,
                             std::vector<std::string>*, std::vector<fs::path>*, std::vector<int>*,
                             std::vector<uint64_t>*>;
  Option bind(const std::string& name, Field field, const std::string& help, bool commas) const;
  void hold(std::shared_ptr<void> value) const;

  CLI::App* app_;
  Program* program_;
};

/// Adds commands to the program. --help lists them by rising `rank`.
struct Registration {
  Registration(int rank, void (*add)(Command ppap));
};

/// Parses, runs the chosen command, reports any error, and returns the exit status.
int run_program(int argc, const char* const* argv);

}  // namespace ppap::cli
