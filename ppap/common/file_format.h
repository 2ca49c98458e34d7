// Our kinds of safetensors file, each with a name and a version in its metadata.
#pragma once

#include "tensor/safetensors.h"

namespace ppap {

struct FileFormat {
  const char* name;
  int version;
  const char* command;  // the one that writes it, for messages

  TensorFile start() const;
  /// A file of another kind or a newer version is an InputError.
  TensorFile open(const fs::path& path) const;
};

/// An InputError if the key is absent.
const std::string& metadata_of(const TensorFile& file, const char* key, const fs::path& path);

}  // namespace ppap
