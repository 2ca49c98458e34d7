// For giving a layer or a whole model a row in the op table.
#pragma once

#include "autograd/table/table.h"
#include "nn/params.h"

namespace ppap::table {

/// A row's `build`, from a function that makes the layer. Its weights are then drawn anew, so that
/// no bias is 0 and no scale is 1. The word "eval" in a case turns training off.
std::function<Op(Case&)> layer(Op (*make)(const Scope&, const Case&));

}  // namespace ppap::table
