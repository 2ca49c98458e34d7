// What a device can do at best. A CPU is measured on all compute threads.
#pragma once

#include "tensor/device.h"
#include "tensor/dtype.h"

namespace ppap::table {

/// In FLOP/s. On a CPU, multiply-adds on registers alone, with the instruction set in use; where
/// that has no bf16 products, bf16 runs at f32's peak. On a GPU, a large product of random numbers.
double peak_flops(Device device, DType dtype);

/// Bytes read plus bytes written each second, copying more than the caches hold.
double peak_bandwidth(Device device);

}  // namespace ppap::table
