#include "ppap/clip/checkpoint.h"

#ifdef PPAP_ZIP
#include <zip.h>
#endif

#include "ppap/clip/hub.h"
#include "ppap/clip/pickle.h"
#include "ppap/common/json.h"
#include "tensor/safetensors.h"

namespace ppap {
namespace {

#ifdef PPAP_ZIP

/// A ZIP of ROOT/data.pkl and the storages ROOT/data/KEY.
TensorMap read_archive(const fs::path& path) {
  const std::string source = path.string();
  const std::unique_ptr<zip_t, void (*)(zip_t*)> zip(zip_open(path.c_str(), ZIP_RDONLY, nullptr),
                                                     zip_discard);
  require_input(zip != nullptr, "{}: is damaged or cut short; fetch it again", source);
  const char* first_entry = zip_get_name(zip.get(), 0, ZIP_FL_ENC_RAW);
  std::string root = first_entry ? first_entry : "";
  root.erase(root.find('/') + 1);

  // PyTorch does not compress weights, and few tensors share a storage.
  const uint64_t allowance = 8 * fs::file_size(path) + 1'000'000;
  const auto check_total = [&](uint64_t& total, uint64_t bytes) {
    require_input(bytes <= allowance - total, "{}: declares far more data than it holds", source);
    total += bytes;
  };
  uint64_t unpacked = 0;
  const auto read_entry = [&](const std::string& name, uint64_t limit) {
    zip_stat_t entry;
    require_input(zip_stat(zip.get(), (root + name).c_str(), 0, &entry) == 0,
                  "{}: has no {}, so it is not a whole PyTorch checkpoint", source, name);
    require_input(entry.size <= limit, "{}: its {} exceeds the limit of {} MB", source, name,
                  limit / 1'000'000);
    check_total(unpacked, entry.size);
    // On the heap: the tensors' allocator would keep this memory after the weights are loaded.
    const std::shared_ptr<char[]> bytes(new char[entry.size + 1]);
    const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(
        zip_fopen_index(zip.get(), entry.index, 0), zip_fclose);
    // Reading on at the end makes libzip compare the checksum.
    require_input(file && zip_fread(file.get(), bytes.get(), entry.size) == entry.size &&
                      zip_fread(file.get(), bytes.get() + entry.size, 1) == 0,
                  "{}: its {} is damaged; fetch the file again", source, name);
    return Tensor::borrow(View::dense(bytes.get(), DType::u8, {static_cast<int64_t>(entry.size)}),
                          bytes);
  };

  TensorMap storages;
  const auto read_storage = [&](const std::string& key) {
    Tensor& storage = storages[key];
    if (!storage) storage = read_entry("data/" + key, UINT64_MAX);
    return storage;
  };
  const Tensor program = read_entry("data.pkl", max_pickle_bytes);
  TensorMap tensors =
      read_pickle({program.view().as<char>(), program.bytes()}, read_storage, source);
  uint64_t viewed = 0;
  for (const auto& [name, tensor] : tensors) check_total(viewed, tensor.bytes());
  return tensors;
}

#else

TensorMap read_archive(const fs::path& path) {
  reject(
      "{}: this build cannot read PyTorch's archives; install libzip-dev and build again, or use "
      "safetensors",
      path.string());
}

#endif

TensorMap read_single_file(const fs::path& path) {
  const MappedFile file = map_file(path);
  if (file.bytes.starts_with("PK\3\4")) return read_archive(path);
  require_input(!file.bytes.starts_with("\x80\x02\x8a\x0a"),
                "{}: has the format of PyTorch before 1.6; load and save it with a newer PyTorch",
                path.string());
  require_input(!file.bytes.starts_with("version https://git-lfs"),
                "{}: is a Git LFS pointer and not the weights; run 'git lfs pull'", path.string());
  return load_safetensors(path).tensors;
}

/// JSON is text, while the other containers have a zero among their first bytes.
bool is_index(const fs::path& path) {
  const MappedFile file = map_file(path);
  const std::string_view start = file.bytes.substr(0, 16);
  return start.contains('{') && !start.contains('\0');
}

}  // namespace

std::set<std::string> shard_names(const fs::path& index) {
  const Json listing = Json::read(index);
  std::set<std::string> names;
  for (const Json& entry : listing["weight_map"].items()) {
    const std::string name = entry.text();
    require_input(is_plain_name(name), "{}: '{:.100}' is not the name of a file beside it",
                  index.string(), name);
    names.insert(name);
  }
  require_input(!names.empty(), "{}: is neither weights nor an index of shards", index.string());
  return names;
}

TensorMap read_checkpoint(const fs::path& path) {
  TensorMap stored, tensors;
  if (is_index(path)) {
    for (const std::string& shard : shard_names(path)) {
      stored.merge(read_single_file(path.parent_path() / shard));
    }
  } else {
    stored = read_single_file(path);
  }
  constexpr std::string_view wrapper = "module.";  // added by DistributedDataParallel
  for (const auto& [name, tensor] : stored) {
    tensors[name.substr(name.starts_with(wrapper) ? wrapper.size() : 0)] = tensor;
  }
  return tensors;
}

}  // namespace ppap
