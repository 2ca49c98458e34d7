// What this machine can do at best, measured on all compute threads.
#pragma once

#include "tensor/dtype.h"

namespace ppap::table {

/// Multiply-adds on registers alone, with the instruction set in use, in FLOP/s. Where that has no
/// bf16 products, bf16 runs at f32's peak.
double peak_flops(DType dtype);

/// Bytes read plus bytes written each second, copying more than the caches hold.
double peak_bandwidth();

}  // namespace ppap::table
