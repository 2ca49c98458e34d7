// The safetensors container: a JSON header, then raw little-endian tensors.
#pragma once

#include "tensor/file.h"
#include "tensor/tensor.h"

namespace ppap {

struct TensorFile {
  TensorMap tensors;
  std::map<std::string, std::string> metadata;
};

/// The tensors are views of the mapped file, so only the parts that are used get read.
/// A damaged file is an InputError.
TensorFile load_safetensors(const fs::path& path);

/// Takes tensors from any device and of any layout. Writes the whole file or nothing.
void save_safetensors(const fs::path& path, const TensorFile& file);

}  // namespace ppap
