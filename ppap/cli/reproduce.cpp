// ppap reproduce
#include "ppap/cli/reproduce.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <cstring>
#include <map>
#include <numeric>
#include <set>

#include "ppap/cli/command.h"
#include "ppap/common/settings.h"

namespace ppap::cli {
namespace {

auto& tables() {
  static std::map<std::string, std::function<Table(const TableRequest&)>> known;
  return known;
}

Words table_names() {
  Words names;
  for (const auto& [name, make] : tables()) names.push_back(name);
  return names;
}

Words operator+(Words first, const Words& second) {
  first.append_range(second);
  return first;
}

/// As a shell would read it.
std::string command_line(const Words& arguments) {
  std::string line = "ppap";
  for (const std::string& word : arguments) {
    const auto is_plain = [](unsigned char c) { return std::isalnum(c) || strchr("_-+=/.,:", c); };
    const char* quote = !word.empty() && std::ranges::all_of(word, is_plain) ? "" : "'";
    line.append(" ").append(quote);
    for (const char c : word) line += c == '\'' ? "'\\''" : std::string(1, c);
    line += quote;
  }
  return line;
}

/// Runs this program, without a shell. What it prints becomes `result` only if it succeeds.
void run_child(const Words& arguments, const fs::path& result) {
  const fs::path program = fs::read_symlink("/proc/self/exe");
  const fs::path partial = result.string() + ".part";
  std::vector<const char*> argv{program.c_str()};
  for (const std::string& word : arguments) argv.push_back(word.c_str());
  argv.push_back(nullptr);

  const pid_t child = fork();
  require(child >= 0, "cannot start a process: {}", std::strerror(errno));
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGTERM);  // so it saves and stops when the runner is ended
    const int out = open(partial.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (dup2(out, STDOUT_FILENO) >= 0) execv(argv[0], const_cast<char* const*>(argv.data()));
    _exit(127);
  }
  // Ctrl-C goes to the child too. Waiting lets it save.
  const auto previous = std::signal(SIGINT, SIG_IGN);
  int status = 0;
  waitpid(child, &status, 0);
  std::signal(SIGINT, previous);

  if (status == 0) write_file(result, map_file(partial).bytes);
  fs::remove(partial);
  require_input(!WIFEXITED(status) || WEXITSTATUS(status) != 2, "`{}` refused its input",
                command_line(arguments));
  require(status == 0, "`{}` did not finish; run the same `ppap reproduce` again to carry on",
          command_line(arguments));
}

struct Arguments {
  std::string name, clip;
  TableRequest request;
  fs::path out;
  std::vector<uint64_t> seeds{1};
  Words assignments, rows;
  int epochs = 0, batch = 0;
  double seconds = 0;
  bool dry_run = false;

  /// What the user changed in every run.
  Words changes() const {
    Words words;
    if (epochs > 0) words = words + Words{"--epochs", std::to_string(epochs)};
    if (seconds > 0) words = words + Words{"--time", fmt::format("{}s", seconds)};
    if (batch > 0) words = words + Words{"--batch", std::to_string(batch)};
    if (!clip.empty()) words = words + Words{"--clip", clip};
    for (const std::string& assignment : assignments) words = words + Words{"--set", assignment};
    return words;
  }
};

/// Trains and scores rows, unless their results are already there. For a run NAME, `out` holds the
/// folder NAME, its command in NAME.txt, and its result in NAME.json.
class Runner {
 public:
  Runner(const Arguments& in, const Common& common) : in_(in) {
    if (!common.device.empty()) flags_ = flags_ + Words{"--device", common.device};
    if (!common.precision.empty()) flags_ = flags_ + Words{"--precision", common.precision};
    if (common.threads > 0) flags_ = flags_ + Words{"--threads", std::to_string(common.threads)};
  }

  /// Null in a dry run.
  Json result(const TableRow& row, uint64_t seed) {
    if (!row.parts.empty()) {
      std::vector<Json> results;
      results.reserve(row.parts.size());
      for (const TableRow& part : row.parts) results.push_back(result(part, seed));
      return row.combine(results);
    }
    const std::string run = (in_.out / fmt::format("{}-seed{}", row.run, seed)).string();
    Words train = row.train + in_.changes();
    for (const std::string& setting : row.settings) train = train + Words{"--set", setting};
    train = train + Words{"--seed", std::to_string(seed)};
    fs::path file = run + ".json";
    claim(run, command_line(train) + "\n");
    if (!fs::exists(file)) {
      const Words command(train.begin(), std::ranges::find(train, "train") + 1);
      execute(fs::exists(fs::path(run) / "run.yaml") ? command + Words{"--resume", run}
                                                     : train + Words{"--out", run},
              file);
    }
    if (!row.score.empty()) {
      Words score = row.score;
      std::ranges::replace(score, std::string("{run}"), run);
      std::string label = row.name;
      std::ranges::replace_if(label, [](unsigned char c) { return !std::isalnum(c); }, '-');
      file = run + "." + label + ".json";
      if (!fs::exists(file)) execute(score, file);
    }
    return in_.dry_run ? Json() : Json::parse(map_file(file).bytes, file.string());
  }

  /// Those that were run, or would be.
  Words commands;

 private:
  /// Earlier work counts only if the same command made it.
  void claim(const std::string& run, const std::string& command) const {
    const fs::path record = run + ".txt";
    if (fs::exists(record)) {
      require_input(map_file(record).bytes == command,
                    "{}: was started by another command, which {} gives; use the same options "
                    "again, or another --out",
                    run, record.string());
      return;
    }
    require_input(!fs::exists(run) && !fs::exists(run + ".json"),
                  "{}: was not made by `ppap reproduce`; choose another --out", run);
    if (!in_.dry_run) write_file(record, command);
  }

  void execute(const Words& words, const fs::path& file) {
    const std::string line = command_line(words + flags_);
    if (std::ranges::contains(commands, line)) return;
    commands.push_back(line);
    if (in_.dry_run) return;
    say("\n$ {}", line);
    try {
      run_child(words + flags_, file);
    } catch (const InputError&) {
      // A command that was refused before it made anything leaves its place to a corrected one.
      const fs::path run = fs::path(file).replace_extension();
      if (!fs::exists(run)) fs::remove(run.string() + ".txt");
      throw;
    }
  }

  const Arguments& in_;
  Words flags_{"--json"};
};

/// One column of one row, as fractions. NaN stands for none.
struct Figure {
  double mean = NAN, deviation = NAN, published = NAN;

  Figure(const std::vector<Json>& results, const std::string& key) {
    std::vector<double> values;
    for (const Json& result : results) {
      if (result[key].number(-1) >= 0) values.push_back(result[key].number(0));
    }
    if (values.empty()) return;
    mean = std::accumulate(values.begin(), values.end(), 0.0) / values.size();
    double squares = 0;
    for (const double value : values) squares += (value - mean) * (value - mean);
    if (values.size() > 1) deviation = std::sqrt(squares / (values.size() - 1));
  }
};

void run_table(const Arguments& in, const Table& table, const Common& common) {
  Runner runner(in, common);
  const double scale = table.percentages ? 100 : 1;
  const auto shown = [&](double value, int decimals, const char* prefix = "") {
    if (value >= 1000) decimals = 0;
    return std::isnan(value) ? "" : fmt::format("{}{:.{}f}", prefix, scale * value, decimals);
  };
  std::string markdown = "# " + table.title + "\n\n| Row |", rule = "|---|";
  for (const std::string& column : table.columns) {
    markdown += fmt::format(" {} | published |", column);
    rule += "---|---|";
  }
  markdown += "\n" + rule + "\n";
  std::string csv = "row,metric,seeds,mean,deviation,published\n";
  std::vector<Json> rows;

  for (const TableRow& row : table.rows) {
    std::vector<Json> results;
    results.reserve(in.seeds.size());
    for (const uint64_t seed : in.seeds) results.push_back(runner.result(row, seed));
    Json& entry = rows.emplace_back(Json::object({{"name", row.name}}));
    markdown += "| " + row.name + " |";
    for (size_t i = 0; i < table.columns.size(); ++i) {
      Figure figure(results, table.columns[i]);
      if (i < row.published.size()) figure.published = row.published[i] / scale;
      const auto [mean, deviation, published] = figure;
      markdown += fmt::format(" {}{} | {} |", shown(mean, 1), shown(deviation, 1, " ± "),
                              shown(published, 1));
      csv += fmt::format("\"{}\",{},{},{},{},{}\n", row.name, table.columns[i], in.seeds.size(),
                         shown(mean, 2), shown(deviation, 2), shown(published, 2));
      entry.set(table.columns[i],
                Json::object({{"mean", mean}, {"deviation", deviation}, {"published", published}}));
    }
    markdown += "\n";
  }

  if (in.dry_run) {
    if (runner.commands.empty()) say("every run has finished");
    return common.print(Json::object({{"commands", runner.commands}}),
                        join(runner.commands, "\n") + "\n");
  }
  const Words recipe = in.request.recipe.empty() ? Words{} : Words{"--recipe", in.request.recipe};
  markdown += fmt::format(
      "\n{}: the mean over {} seed(s), and from two on their standard deviation. The "
      "published figures compare only with the published data and budget. Ours are from\n\n    "
      "{}\n",
      table.percentages ? "Percentages" : "Figures", in.seeds.size(),
      command_line(Words{"reproduce", in.name, "--data", in.request.data} + recipe + in.changes()));
  write_file(in.out / (in.name + ".md"), markdown);
  write_file(in.out / (in.name + ".csv"), csv);
  common.print(Json::object({{"table", in.name}, {"seeds", in.seeds}, {"rows", rows}}), markdown);
}

void add_reproduce(Command ppap) {
  const Command command = ppap.add("reproduce", "Run the rows of a published table over seeds");
  auto& in = command.keep<Arguments>();
  command.option("TABLE", in.name, join(table_names())).required().one_of(table_names());
  command.option("--data", in.request.data, "The data set's folder").required();
  command.option("--out", in.out, "The folder for the runs and the table").required();
  command.list("--seeds", in.seeds, "A run of each row for each");
  command.option("--row", in.rows, "Only the rows whose names hold this text");
  command.flag("--dry-run", in.dry_run, "Print the commands that are still to run");
  const Option epochs = command.option("--epochs", in.epochs, "Shorten each run to so many epochs");
  epochs.range(1, 1e6);
  command.duration("--time", in.seconds, "Shorten each run to this time").excludes(epochs);
  command.option("--batch", in.batch, "For every run").range(1, 65536);
  command.option("--recipe", in.request.recipe, "Instead of each row's own");
  command.option("--clip", in.clip, "Instead of each row's own");
  command.option("--set", in.assignments, "key=value, for every run");

  command.run([&in](const Common& common) {
    require_input(fs::exists(in.request.data), "{}: does not exist; give the data set's folder",
                  in.request.data.string());
    require_input(std::set(in.seeds.begin(), in.seeds.end()).size() == in.seeds.size(),
                  "--seeds has a seed twice; give each once");
    require_input(!in.out.empty(), "--out is empty; name a folder");
    in.request.data = fs::canonical(in.request.data);
    in.out = fs::absolute(in.out);
    Table table = tables().at(in.name)(in.request);
    std::erase_if(table.rows, [&](const TableRow& row) {
      const auto is_named = [&](auto& text) { return row.name.contains(text); };
      return !in.rows.empty() && std::ranges::none_of(in.rows, is_named);
    });
    require_input(!table.rows.empty(), "--row: no row of {} has that in its name", in.name);
    run_table(in, table, common);
  });
}

const Registration registration(40, add_reproduce);

}  // namespace

TableRegistration::TableRegistration(const std::string& name,
                                     std::function<Table(const TableRequest&)> make) {
  tables().emplace(name, std::move(make));
}

}  // namespace ppap::cli
