// The cells of CSV files, read and written.
#pragma once

#include "data/skeleton.h"

namespace ppap::csv {

/// One line's cells, unquoted and trimmed, without the blank ones at its end.
std::vector<std::string> cells(std::string_view line, char separator = ',');

/// Quoted if need be. A spreadsheet would run a cell that starts like a formula, so that gets an
/// apostrophe.
std::string cell(const std::string& text);

/// ",x,y,confidence", or three blank cells for keypoint `k` of no pose.
std::string point(const Pose* pose, int k);

/// DeepLabCut's three header rows, or four if there are several `animals`.
std::string dlc_header(const Skeleton& skeleton, const std::vector<std::string>& animals);

}  // namespace ppap::csv
