// The CUDA back end's public face. Everything else is reached through Device.
#pragma once

#include <string>
#include <utility>
#include <vector>

namespace ppap::cuda {

/// Makes Device::cuda() work. Nothing is loaded until a GPU is asked for.
void enable();

/// Each fast path can be switched off, leaving a plain one. $PPAP_CUDA_OFF lists those that start
/// off, with commas between them.
struct Switches {
  bool cublas = true;  // else our own tiled product
  bool cudnn = true;   // the same, for convolutions
  bool flash = true;   // else attention without tensor cores
  bool graphs = true;  // else every step runs eagerly
  bool cache = true;   // else each tensor is its own allocation, which memory checkers can watch
  bool tuning = true;  // else the library's first suggestion, with no timing
};
Switches& switches();

/// What is installed, as pairs such as {"cuDNN", "9.19.0"}. It needs no GPU.
std::vector<std::pair<std::string, std::string>> installation();

/// Runs each inline PTX instruction on the open GPU, and names those whose registers are not laid
/// out as the kernels assume.
std::vector<std::string> misread_instructions();

}  // namespace ppap::cuda
