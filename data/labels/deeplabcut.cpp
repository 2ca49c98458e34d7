// DeepLabCut's CSV: a row for each picture, under the header rows scorer, individuals (if there are
// several animals), bodyparts and coords. The picture's path takes one column, or three.
#include <algorithm>

#include "data/csv.h"
#include "data/labels/labels.h"

namespace ppap::labels {
namespace {

struct Row {
  size_t line = 0;
  std::vector<std::string> cells;  // without trailing blanks
  std::string_view operator[](size_t i) const {
    return i < cells.size() ? cells[i] : std::string_view();
  }
};

// The rows from the "scorer" row on, which also shows the separator. Blank rows are dropped.
std::vector<Row> read_rows(std::string_view bytes) {
  const std::vector<std::string_view> lines = text::lines(bytes);
  std::vector<Row> rows;
  char separator = 0;
  for (size_t i = 0; i < lines.size(); ++i) {
    if (separator == 0) {
      const size_t end = std::min(lines[i].find_first_of(",;\t"), lines[i].size());
      const auto words = text::split(lines[i].substr(0, end), "\" ");
      if (end == lines[i].size() || words.size() != 1 ||
          !text::is_one_of(text::folded(words[0]), "scorer individuals bodyparts"))
        continue;
      separator = lines[i][end];
    }
    Row row{i + 1, csv::cells(lines[i], separator)};
    if (!row.cells.empty()) rows.push_back(std::move(row));
  }
  return rows;
}

// One keypoint of one individual. Its y is in the next column.
struct Column {
  size_t x;
  std::string individual;
  int keypoint;
};

struct Header {
  size_t rows = 0, path_columns = 0, width = 0;
  std::vector<Column> columns;
};

class ProjectReader {
 public:
  explicit ProjectReader(Findings& findings) : findings_(findings) {}

  void read(const fs::path& file) {
    const MappedFile mapped = text::read(file);
    const std::vector<Row> rows = read_rows(mapped.bytes);
    FileNotes notes(file.string(), findings_);
    const Header header = within(file.string(), [&] { return read_header(rows, notes); });
    numbers_ = {};
    for (const Row& row : std::span(rows).subspan(header.rows)) {
      const std::string place = fmt::format("line {}", row.line);
      try {
        read_row(file, header, row, place, notes);
      } catch (const InputError& error) {
        notes.problem(place, error.what());
      }
    }
    if (numbers_.has_whole && !numbers_.has_fraction && !numbers_.doubtful.empty()) {
      notes.problem(numbers_.doubtful,
                    "is it a fraction or thousands? Write numbers without thousands separators");
    }
  }

  PoseSet finish() {
    set_.skeleton = skeleton_from_names(names_);
    for (Instance& instance : set_.instances) instance.pose.resize(names_.size());
    return std::move(set_);
  }

 private:
  Header read_header(const std::vector<Row>& rows, FileNotes& notes) {
    std::map<std::string, const Row*> titled;
    Header header;
    while (header.rows < std::min<size_t>(rows.size(), 4) && !titled.contains("coords")) {
      titled[text::folded(rows[header.rows][0])] = &rows[header.rows];
      ++header.rows;
    }
    require_input(
        titled.contains("bodyparts") && titled.contains("coords"),
        "is not a DeepLabCut CSV, which starts with the rows scorer, bodyparts and coords");
    const Row &parts = *titled["bodyparts"], &coords = *titled["coords"], none;
    const Row& individuals = titled.contains("individuals") ? *titled["individuals"] : none;
    header.width = coords.cells.size();
    header.path_columns = 1;
    while (header.path_columns < header.width && coords[header.path_columns].empty())
      ++header.path_columns;
    // Several animals' files keep the landmarks of the scene under the individual "single".
    const bool has_animals =
        header.path_columns < header.width && individuals[header.path_columns] != "single";

    std::vector<std::string> names;
    for (size_t x = header.path_columns; x < header.width; ++x) {
      const std::string coord = text::folded(coords[x]), name = text::composed(parts[x]),
                        individual(individuals[x]);
      if (coord == "likelihood") {
        notes.warn("likelihood columns", "these are predictions; every point is taken as a label");
        continue;
      }
      require_input(coord == "x" && text::folded(coords[x + 1]) == "y" && !name.empty() &&
                        parts[x + 1] == parts[x] && individuals[x + 1] == individual,
                    "line {}: columns {} and {} must be the x and the y of one named body part, "
                    "but are '{} {}' and '{} {}'",
                    coords.line, x + 1, x + 2, parts[x], coords[x], parts[x + 1], coords[x + 1]);
      if (individual == "single" && has_animals) {
        notes.warn(name, "belongs to no animal (a unique body part), and is left out");
      } else {
        const int keypoint = std::ranges::find(names, name) - names.begin();
        if (keypoint == std::ssize(names)) names.push_back(name);
        require_input(names.size() <= kMaxKeypoints, "has more keypoints than the limit of {}",
                      kMaxKeypoints);
        for (const Column& other : header.columns) {
          require_input(other.keypoint != keypoint || other.individual != individual,
                        "line {}: has the columns of '{}' twice; rename or remove one pair",
                        parts.line, name);
        }
        header.columns.push_back({x, individual, keypoint});
      }
      ++x;
    }
    require_input(!names.empty(), "line {}: has no x and y columns", coords.line);
    const std::vector<int> order = join_names(names_, names);
    for (Column& column : header.columns) column.keypoint = order[column.keypoint];
    return header;
  }

  // A file may use decimal points or decimal commas. Both would mean that one groups thousands.
  std::optional<double> read_number(const Row& row, size_t column) {
    const std::string_view cell = row[column];
    if (cell.empty()) return std::nullopt;
    const auto value = text::number(text::replaced(std::string(cell), ',', '.'));
    if (!value && text::is_one_of(text::folded(cell), "na n/a #n/a null none")) return std::nullopt;
    require_input(value.has_value(),
                  "column {}: '{}' is not a number; correct it, or leave the cell blank",
                  column + 1, cell);
    const size_t mark = cell.find_first_of(".,");
    numbers_.has_whole |= mark == cell.npos;
    if (mark != cell.npos) {
      const bool doubtful = mark == 1 && cell.size() == 5 && cell[0] != '0';
      if (doubtful) numbers_.doubtful = fmt::format("line {}: '{}'", row.line, cell);
      numbers_.has_fraction |= !doubtful;
      if (numbers_.mark == 0) numbers_.mark = cell[mark];
      require_input(
          numbers_.mark == cell[mark],
          "column {}: '{}' has another decimal mark than the numbers before it; use one mark, "
          "and no thousands separators",
          column + 1, cell);
    }
    return value;
  }

  void read_row(const fs::path& file, const Header& header, const Row& row,
                const std::string& place, FileNotes& notes) {
    require_input(
        row.cells.size() <= header.width,
        "has {} cells under a header of {}; look for a stray separator or unquoted decimal commas",
        row.cells.size(), header.width);
    std::vector<std::pair<const Column*, Keypoint>> points;
    for (const Column& column : header.columns) {
      const auto x = read_number(row, column.x), y = read_number(row, column.x + 1);
      if (x.has_value() != y.has_value())
        notes.warn(place, "a point has only one coordinate, and is masked");
      if (const Keypoint point = label(x, y, 2); point.labelled())
        points.emplace_back(&column, point);
    }
    if (points.empty()) return notes.warn(place, "the row has no labelled point, and is left out");
    std::string name;
    for (size_t i = 0; i < header.path_columns; ++i)
      name.append(name.empty() || row[i].empty() ? "" : "/").append(row[i]);
    require_input(fs::path(name).has_extension(), "'{}' is not the name of a picture", name);

    const int image = add_image(file, portable_name(name));
    for (const auto& [column, point] : points) {
      const auto [entry, is_new] =
          animals_.try_emplace({image, column->individual}, set_.instances.size());
      if (is_new) set_.instances.push_back({image});
      Pose& pose = set_.instances[entry->second].pose;
      pose.resize(names_.size());
      Keypoint& earlier = pose[column->keypoint];
      require_input(!earlier.labelled() || dot(earlier - point, earlier - point) < 1e-4,
                    "{} was labelled before, with '{}' in another place; keep one of the two rows",
                    set_.images[image].name, names_[column->keypoint]);
      if (earlier.labelled())
        notes.warn(place, "repeats labels of an earlier row, which are used once");
      earlier = point;
    }
  }

  // Paths start at the project's folder. A video's own folder may have been renamed since.
  int add_image(const fs::path& file, std::string name) {
    if (const size_t start = name.rfind("/labeled-data/"); start != name.npos)
      name.erase(0, start + 1);
    const fs::path folder = file.parent_path();
    const bool in_project = folder.parent_path().filename() == "labeled-data";
    fs::path path = find_((in_project ? folder.parent_path().parent_path() : folder) / name);
    if (!is_present(path)) {
      if (const fs::path beside = rebase(folder, name); is_present(beside)) path = beside;
    }
    const auto [entry, is_new] = images_.try_emplace(path, set_.images.size());
    if (is_new)
      set_.images.push_back(
          {.id = entry->second + 1, .name = name, .path = path, .video = path.parent_path()});
    return entry->second;
  }

  Findings& findings_;
  PoseSet set_{.categories = {Category{}}};
  std::vector<std::string> names_;
  std::map<std::string, int> images_;
  std::map<std::pair<int, std::string>, int> animals_;
  LooseFinder find_;
  // How the present file writes its numbers. Among whole ones, "1,200" could be either of two.
  struct {
    char mark = 0;
    bool has_whole = false, has_fraction = false;
    std::string doubtful;
  } numbers_;
};

void read_edges(const fs::path& config, Skeleton& skeleton) {
  if (!is_present(config) || !skeleton.edges.empty()) return;
  const json::Document root = json::read_yaml(config);
  for (const json::Value& edge : root["skeleton"].items()) {
    if (edge.items().size() != 2) continue;
    const IndexPair ends{skeleton.find(edge.items()[0].string()),
                         skeleton.find(edge.items()[1].string())};
    if (ends[0] >= 0 && ends[1] >= 0) skeleton.edges.push_back(ends);
  }
}

}  // namespace

Source find_deeplabcut(const fs::path& path) {
  const fs::path folder = path.filename() == "config.yaml" ? path.parent_path() : path;
  std::vector<fs::path> files,
      folders = entries_of(folder.filename() == "labeled-data" ? folder : folder / "labeled-data");
  folders.push_back(folder);
  const auto add = [&](const fs::path& file) {
    const fs::path csv = fs::path(file).replace_extension(".csv");
    if (has_extension(file, ".csv .tsv")) return files.push_back(file);
    require_input(
        is_present(csv) && file != path,
        "{0}: HDF5 is not read. Give the CSV beside it, or make that: python -c \"import pandas; "
        "pandas.read_hdf('{1}').to_csv('{2}')\"",
        file.string(), file.filename().string(), csv.filename().string());
  };
  if (has_extension(path, ".csv .tsv .h5") && !is_folder(path)) add(path);
  for (const fs::path& inner : folders) {
    for (const fs::path& file : files_in(inner, ".csv .h5")) {
      if (text::folded(file.filename().string()).starts_with("collecteddata")) add(file);
    }
  }
  if (files.empty()) return {};
  const auto read = [files](Findings& findings) {
    ProjectReader reader(findings);
    for (const fs::path& file : files) reader.read(file);
    PoseSet set = reader.finish();
    const fs::path videos = files[0].parent_path().parent_path();
    if (videos.filename() == "labeled-data")
      read_edges(videos.parent_path() / "config.yaml", set.skeleton);
    return set;
  };
  return {"DeepLabCut", {{"all", read}}};
}

}  // namespace ppap::labels
