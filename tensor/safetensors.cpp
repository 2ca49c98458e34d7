#include "tensor/safetensors.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace ppap {
namespace {

using Json = nlohmann::json;

constexpr uint64_t max_header_bytes = 100'000'000;
constexpr int max_nesting = 64;
// In the order of DType. BOOL is read as u8.
constexpr std::string_view type_names[] = {"F32", "BF16", "F64", "F16", "U8", "I32", "I64"};

/// Counted apart from parsing: the parser's own depth callback takes quadratic time.
int nesting_of(std::string_view json) {
  int depth = 0, deepest = 0;
  bool quoted = false;
  for (size_t i = 0; i < json.size(); ++i) {
    const char c = json[i];
    if (c == '\\') ++i;
    if (c == '"') quoted = !quoted;
    if (!quoted) depth += (c == '[' || c == '{') - (c == ']' || c == '}');
    deepest = std::max(deepest, depth);
  }
  return deepest;
}

/// The library's own conversion would round fractions, and is undefined for huge numbers.
std::vector<int64_t> counts_at(const Json& entry, const char* key) {
  const auto is_count = [](const Json& item) {
    return item.is_number_unsigned() && item.get<uint64_t>() <= INT64_MAX;
  };
  const Json& list = entry.at(key);
  require(list.is_array() && std::all_of(list.begin(), list.end(), is_count),
          "its {} is impossible: it must list whole numbers of 0 or more", key);
  return list.get<std::vector<int64_t>>();
}

Tensor tensor_at(const Json& entry, std::string_view data, const std::shared_ptr<void>& owner) {
  const auto type_name = entry.at("dtype").get<std::string>();
  const auto* type = std::ranges::find(type_names, type_name == "BOOL" ? "U8" : type_name);
  require(type != std::end(type_names), "type {} is not supported", type_name);
  const auto dtype = static_cast<DType>(type - type_names);

  const Shape shape(counts_at(entry, "shape"));
  int64_t span = size_of(dtype);  // with 0 counted as 1, so that strides cannot overflow either
  for (const int64_t size : shape) {
    require(!__builtin_mul_overflow(span, std::max<int64_t>(size, 1), &span),
            "shape {} is impossible", shape);
  }
  const size_t bytes = shape.product() * size_of(dtype);
  const std::vector<int64_t> offsets = counts_at(entry, "data_offsets");
  require(offsets.size() == 2, "its data_offsets must be a start and an end");
  const uint64_t begin = offsets[0], end = offsets[1];
  require(begin <= end && end <= data.size(), "it ends at byte {} of {}; the file is cut short",
          end, data.size());
  require(end - begin == bytes, "shape {} needs {} bytes, not {}", shape, bytes, end - begin);

  char* start = const_cast<char*>(data.data()) + begin;
  if (reinterpret_cast<uintptr_t>(start) % size_of(dtype) == 0) {
    Tensor tensor = Tensor::borrow(View::dense(start, dtype, shape), owner);
    tensor.storage().mapped = {start, bytes};
    return tensor;
  }
  Tensor aligned = empty(shape, dtype);
  std::memcpy(aligned.view().data, start, bytes);
  return aligned;
}

}  // namespace

TensorFile load_safetensors(const fs::path& path) {
  const MappedFile mapped = map_file(path);
  std::string place = "header";
  try {
    uint64_t header_bytes = 0;
    require(mapped.bytes.size() > 8 && mapped.bytes[8] == '{', "this is another kind of file");
    std::memcpy(&header_bytes, mapped.bytes.data(), 8);
    require(header_bytes <= max_header_bytes, "its {} bytes are over the limit of 100 MB",
            header_bytes);
    require(header_bytes <= mapped.bytes.size() - 8, "the file is cut short");
    const std::string_view data = mapped.bytes.substr(8 + header_bytes);

    const std::string_view text = mapped.bytes.substr(8, header_bytes);
    require(nesting_of(text) <= max_nesting, "it is nested over the limit of {}", max_nesting);
    const Json header = Json::parse(text);
    TensorFile file;
    size_t claimed = 0;
    for (const auto& [name, entry] : header.items()) {
      place = fmt::format("'{}'", name);
      if (name == "__metadata__") {
        if (!entry.is_null()) entry.get_to(file.metadata);
        continue;
      }
      claimed += (file.tensors[name] = tensor_at(entry, data, mapped.owner)).bytes();
      require(claimed <= data.size(), "tensors overlap");
    }
    return file;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    reject("{}: not a usable safetensors file: {}: {}", path.string(), place, error.what());
  }
}

void save_safetensors(const fs::path& path, const TensorFile& file) {
  // Wide types go first, which keeps every tensor aligned without gaps.
  std::vector<std::pair<std::string, Tensor>> tensors(file.tensors.begin(), file.tensors.end());
  std::ranges::stable_sort(tensors, std::greater{},
                           [](const auto& entry) { return size_of(entry.second.dtype()); });
  Json header = Json::object();
  if (!file.metadata.empty()) header["__metadata__"] = file.metadata;
  std::vector<std::string_view> pieces(2);
  size_t offset = 0;
  for (auto& [name, tensor] : tensors) {
    tensor = dense(tensor, tensor.dtype(), Device::cpu());
    header[name] = {{"dtype", type_names[static_cast<int>(tensor.dtype())]},
                    {"shape", std::vector(tensor.shape().begin(), tensor.shape().end())},
                    {"data_offsets", {offset, offset + tensor.bytes()}}};
    pieces.emplace_back(tensor.view().as<char>(), tensor.bytes());
    offset += tensor.bytes();
  }
  std::string text = header.dump(-1, ' ', false, Json::error_handler_t::replace);
  text.resize((text.size() + 8 + 63) / 64 * 64 - 8, ' ');
  const uint64_t header_bytes = text.size();
  pieces[0] = {reinterpret_cast<const char*>(&header_bytes), 8};
  pieces[1] = text;
  write_file(path, pieces);
}

}  // namespace ppap
