#include "data/findings.h"

#include "data/text.h"

namespace ppap {

void Findings::reject_problems() const {
  if (problems.empty()) return;
  require_input(problems.size() > 1, "{}", problems.front());
  reject("the data has {} problems:\n  {}", problems.size(), text::join(problems, "\n  "));
}

void FileNotes::problem(const std::string& place, const std::string& what) {
  findings_.problems.push_back(fmt::format("{}: {}: {}", file_, place, what));
}

void FileNotes::warn(const std::string& place, const std::string& what) {
  Repeats& seen = seen_.try_emplace(what, Repeats{place, findings_.warnings.size()}).first->second;
  if (++seen.count == 1) findings_.warnings.emplace_back();
  const std::string more = seen.count > 1 ? fmt::format(" and {} more", seen.count - 1) : "";
  findings_.warnings[seen.index] = fmt::format("{}: {}{}: {}", file_, seen.first_place, more, what);
}

}  // namespace ppap
