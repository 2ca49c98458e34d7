// The only file that includes CLI11.
#include "ppap/cli/command.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <charconv>
#include <cstdio>
#include <map>
#include <set>

#include "ppap/common/settings.h"
#include "tensor/ranks.h"
#include "tensor/threads.h"

namespace ppap::cli {

struct Command::Program {
  Common common;
  std::vector<std::shared_ptr<void>> kept;
  std::map<const CLI::App*, std::function<void(const Common&)>> actions;
  std::set<const CLI::App*> divided, take_int8;
};

namespace {

std::multimap<int, void (*)(Command)>& registry() {
  static std::multimap<int, void (*)(Command)> commands;
  return commands;
}

template <class T>
constexpr bool is_vector = false;
template <class T>
constexpr bool is_vector<std::vector<T>> = true;

template <class T>
T convert(const std::string& name, const std::string& text) {
  if constexpr (std::is_arithmetic_v<T>) {
    T value{};
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    require_input(error == std::errc{} && *end == '\0' && std::isfinite(value),
                  "{}: must be a {}number{}, not '{}'", name, std::is_integral_v<T> ? "whole " : "",
                  std::is_unsigned_v<T> ? " of at least 0" : "", text);
    return value;
  } else {
    return text;
  }
}

template <class T>
CLI::Option* add_field(CLI::App* app, const std::string& name, T* field, const std::string& help) {
  const auto store = [name, field](const CLI::results_t& texts) {
    if constexpr (is_vector<T>) {
      field->clear();
      for (const auto& text : texts) field->push_back(convert<typename T::value_type>(name, text));
    } else {
      *field = convert<T>(name, texts.at(0));
    }
    return true;
  };
  CLI::Option* option = app->add_option(name, CLI::callback_t(store), help);
  const bool is_named = name.starts_with('-');
  if (is_named) option->type_name(std::is_arithmetic_v<T> ? "N" : "VALUE");
  if constexpr (is_vector<T>) {
    option->take_all();
    if (!is_named) Option(option).several();
  } else if constexpr (!std::is_same_v<T, fs::path>) {
    if (*field != T{}) option->default_str(fmt::format("{}", *field));
  }
  return option;
}

/// The innermost command that was named, and the words that lead to it.
std::pair<const CLI::App*, std::string> chosen(const CLI::App* app) {
  std::string words = app->get_name();
  while (!app->get_subcommands().empty()) {
    app = app->get_subcommands().front();
    words += " " + app->get_name();
  }
  return {app, words};
}

/// A mistyped word is a likelier cause than whatever its absence led to.
[[noreturn]] void refuse_usage(const CLI::App& root, const std::string& otherwise) {
  const auto [app, words] = chosen(&root);
  std::string cause = otherwise;
  const std::vector<std::string> extras = root.remaining(true);
  if (!extras.empty() && extras[0] != "--") {
    const std::string word = extras[0].substr(0, extras[0].find('='));
    const bool is_flag = word.starts_with('-');
    std::vector<std::string> known;
    for (const CLI::Option* option : app->get_options()) {
      if (is_flag && option->nonpositional()) known.push_back(option->get_name());
    }
    for (const CLI::App* command : app->get_subcommands({})) {
      if (!is_flag) known.push_back(command->get_name());
    }
    cause = known.empty() ? fmt::format("unexpected argument '{}'", word)
                          : fmt::format("unknown {} '{}'; did you mean '{}'?",
                                        is_flag ? "flag" : "command", word, nearest(word, known));
  }
  reject("{}\nSee '{} --help'.", cause, words);
}

void parse_and_run(int argc, const char* const* argv) {
  CLI::App root("Animal pose estimation and few-shot classification with CLIP", "ppap");
  root.set_version_flag("--version", "ppap " PPAP_VERSION);
  root.require_subcommand(0, 1);
  Command::Program program;
  for (const auto& [rank, add] : registry()) add({&root, &program});
  try {
    root.parse(argc, argv);
  } catch (const CLI::Success& request) {  // --help or --version
    if (ranks::is_leader()) root.exit(request);
    return;
  } catch (const CLI::ParseError& error) {
    refuse_usage(root, error.what());
  }
  const auto [app, words] = chosen(&root);
  const auto action = program.actions.find(app);
  require_input(action != program.actions.end(), "name a command.\n\n{}", root.help());
  require_input(ranks::count() == 1 || program.divided.contains(app),
                "'{}' does not divide its work among ranks; run it as one process", words);
  require_input(!program.common.int8() || program.take_int8.contains(app),
                "--precision int8 is for inference with pose models; give '{}' bf16 or f32", words);
  if (program.common.threads > 0) set_thread_count(program.common.threads);
  action->second(program.common);
}

}  // namespace

void Common::print(const Json& object, const std::string& text) const {
  if (ranks::is_leader()) std::fputs((json ? object.dump() + "\n" : text).c_str(), stdout);
}

Option Option::required() const { return Option(option_->required()); }

Option Option::range(double low, double high) const {
  return Option(option_->check([low, high](const std::string& text) {
    const double value = std::strtod(text.c_str(), nullptr);
    return value >= low && value <= high
               ? ""
               : fmt::format("must be a number from {} to {}, not '{}'", low, high, text);
  }));
}

Option Option::one_of(const std::vector<std::string>& names) const {
  option_->transform(CLI::IsMember(names, CLI::ignore_case).description(""));
  return Option(option_->type_name(join(names, "|")));
}

Option Option::excludes(Option other) const { return Option(option_->excludes(other.option_)); }

Option Option::several() const { return Option(option_->expected(1, -1)->allow_extra_args()); }

bool Option::given() const { return option_->count() > 0; }

Command Command::add(const std::string& name, const std::string& description) const {
  for (CLI::App* command : app_->get_subcommands({})) {
    if (command->get_name() == name) return {command, program_};
  }
  return {app_->add_subcommand(name, description), program_};
}

Option Command::bind(const std::string& name, Field field, const std::string& help,
                     bool commas) const {
  CLI::Option* option =
      std::visit([&](auto* to) { return add_field(app_, name, to, help); }, field);
  if (commas) {
    option->delimiter(',')->type_name("A,B");
    option->transform([](const std::string& item) { return CLI::detail::trim_copy(item); });
  }
  return Option(option);
}

Option Command::duration(const std::string& name, double& seconds, const std::string& help) const {
  const auto store = [&seconds](const CLI::results_t& texts) {
    seconds = parse_duration(texts.at(0));
    return true;
  };
  return Option(app_->add_option(name, CLI::callback_t(store), help)->type_name("TIME"));
}

Option Command::flag(const std::string& name, bool& field, const std::string& help) const {
  return Option(app_->add_flag(name, field, help));
}

void Command::hold(std::shared_ptr<void> value) const {
  program_->kept.push_back(std::move(value));
}

void Command::allow_ranks() const { program_->divided.insert(app_); }

void Command::allow_int8() const { program_->take_int8.insert(app_); }

void Command::run(std::function<void(const Common&)> action) const {
  Common& common = program_->common;
  app_->option_defaults()->group("Common options");
  option("--device", common.device, "cpu, cuda or cuda:N; by default the fastest usable one");
  option("--threads", common.threads, "Compute threads; by default one for each core")
      .range(1, 1024);
  option("--precision", common.precision, "By default bf16 where it is the faster, else f32")
      .one_of({"f32", "bf16", "int8"});
  flag("--json", common.json, "Print the result as one JSON object");
  program_->actions[app_] = std::move(action);
}

Registration::Registration(int rank, void (*add)(Command ppap)) { registry().emplace(rank, add); }

int run_program(int argc, const char* const* argv) {
  int status = 0;
  try {
    ranks::start();
    parse_and_run(argc, argv);
    require(std::fflush(stdout) == 0 && !std::ferror(stdout), "cannot write to standard output");
  } catch (const std::bad_alloc&) {
    say_error("out of memory; use a smaller batch or model");
    status = 1;
  } catch (const std::exception& error) {
    say_error(error.what());
    status = dynamic_cast<const InputError*>(&error) ? 2 : 1;
  }
  ranks::stop(status);
  return status;
}

}  // namespace ppap::cli
