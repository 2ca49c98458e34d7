// The emulated GPU: the real CUDA back end, with its kernels on fibers and a stand-in for the
// runtime and the libraries. A suite gets it by saying EMULATED in its ppap_test call, which
// defines PPAP_EMULATED_GPU where the toolkit is installed. Cases with "emulated GPU" in their
// names get the label cuda-emulated.
#pragma once

#ifdef PPAP_EMULATED_GPU

#include "cuda/gpu.h"
#include "tensor/device.h"

#define EMULATED_GPU() (::ppap::cuda::enable(), ::ppap::Device::cuda())

#endif
