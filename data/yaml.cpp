#include <yaml-cpp/depthguard.h>
#include <yaml-cpp/yaml.h>

#include <utility>

#include "data/findings.h"
#include "data/json.h"

namespace ppap::json {
namespace {

// Aliases can repeat a node without end, hence the limits.
void append(const YAML::Node& node, int depth, std::string& out) {
  require_input(depth <= 64, "nests deeper than the limit of 64 levels");
  require_input(out.size() < 4'000'000, "is over 4 MB, which is too large for settings");
  if (!node.IsMap() && !node.IsSequence()) {
    out += node.IsScalar() ? quote(node.Scalar()) : "null";
    return;
  }
  out += node.IsMap() ? '{' : '[';
  const char* before = "";
  for (const auto& item : node) {
    out += std::exchange(before, ",");
    if (node.IsMap()) out += quote(item.first.Scalar()) + ':';
    append(node.IsMap() ? item.second : static_cast<const YAML::Node&>(item), depth + 1, out);
  }
  out += node.IsMap() ? '}' : ']';
}

}  // namespace

Document read_yaml(const fs::path& path) {
  const std::string source(text::read(path).bytes);
  std::string as_json;
  try {
    within(path.string(), [&] { append(YAML::Load(source), 0, as_json); });
  } catch (const YAML::DeepRecursion&) {
    reject("{}: nests deeper than the limit of 64 levels", path.string());
  } catch (const YAML::Exception& error) {
    reject("{}: line {}: is not valid YAML: {}", path.string(), error.mark.line + 1, error.msg);
  }
  return parse(as_json, path.string());
}

}  // namespace ppap::json
