// Named tensors from the containers that PyTorch users have.
#pragma once

#include <set>

#include "tensor/file.h"
#include "tensor/tensor.h"

namespace ppap {

/// Reads safetensors, an index of shards, torch.save's archive (.bin, .pth) or TorchScript, told
/// apart by content. Nothing in the file is executed. Nested names are joined with dots; of a
/// training checkpoint only `state_dict` is kept, and a leading "module." is dropped.
/// Tensors are on the CPU, and may be strided. A damaged file is an InputError.
TensorMap read_checkpoint(const fs::path& path);

/// The files that an index of shards names. Each is a plain name, to be found beside the index.
std::set<std::string> shard_names(const fs::path& index);

}  // namespace ppap
