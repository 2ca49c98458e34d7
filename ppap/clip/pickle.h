// Reads the pickles that PyTorch writes, as data. Nothing in them is called or imported.
#pragma once

#include <functional>
#include <string_view>

#include "tensor/tensor.h"

namespace ppap {

inline constexpr size_t max_pickle_bytes = 100'000'000;

/// The bytes of the storage with this key, as a dense u8 tensor.
using StorageReader = std::function<Tensor(const std::string& key)>;

/// The tensors in `program`, named by the keys and attributes that lead to them, joined with dots.
/// If it has a member `state_dict`, only that is read. They are views of their storages. A class or
/// function that is not on a short list, or any damage, is an InputError that names `source`.
TensorMap read_pickle(std::string_view program, const StorageReader& read_storage,
                      const std::string& source);

}  // namespace ppap
