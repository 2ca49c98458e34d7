// The built-in rows, by family.
#pragma once

#include "autograd/ops.h"
#include "autograd/table/table.h"

namespace ppap::table {

std::vector<Row> layout_rows();
std::vector<Row> elementwise_rows();
std::vector<Row> reduction_rows();
std::vector<Row> matmul_rows();
std::vector<Row> image_rows();
std::vector<Row> norm_rows();
std::vector<Row> attention_rows();
// In nn/table_rows.cpp
std::vector<Row> layer_rows();
std::vector<Row> training_rows();

/// For a case that names an activation by a word, such as "x=[2,3] quick_gelu".
math::Function activation_of(const Case& c);

}  // namespace ppap::table
