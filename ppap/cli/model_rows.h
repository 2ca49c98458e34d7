// Whole small models as rows of the op table. A row's result is the training loss.
#pragma once

#include "autograd/table/table.h"

namespace ppap::cli {

std::vector<table::Row> model_rows();

}  // namespace ppap::cli
