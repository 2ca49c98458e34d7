#include "ppap/clip/pickle.h"

#include <algorithm>

namespace ppap {
namespace {

// A checkpoint takes about 30 instructions for each tensor.
constexpr int max_instructions = 3'000'000, max_tensors = 100'000;
constexpr int max_depth = 64, max_name = 1024;

/// What calling a global stands for.
enum class Callee : uint8_t { table, module, tensor, first_argument, storage, ignored };

struct Global {
  std::string_view module, name;
  Callee callee;
  DType dtype = DType::u8;
};

constexpr Global allowed[] = {
    {"collections", "OrderedDict", Callee::table},
    {"torch._utils", "_rebuild_tensor_v2", Callee::tensor},
    {"torch._utils", "_rebuild_parameter", Callee::first_argument},
    {"torch", "FloatStorage", Callee::storage, DType::f32},
    {"torch", "HalfStorage", Callee::storage, DType::f16},
    {"torch", "BFloat16Storage", Callee::storage, DType::bf16},
    {"torch", "DoubleStorage", Callee::storage, DType::f64},
    {"torch", "LongStorage", Callee::storage, DType::i64},
    {"torch", "IntStorage", Callee::storage, DType::i32},
    {"torch", "ByteStorage", Callee::storage, DType::u8},
    {"torch", "BoolStorage", Callee::storage, DType::u8},
    // Notes that training programs and TorchScript keep beside the weights.
    {"torch", "Size", Callee::ignored},
    {"torch", "device", Callee::ignored},
    {"torch.jit._pickle", "build_intlist", Callee::ignored},
    {"torch.jit._pickle", "build_doublelist", Callee::ignored},
    {"torch.jit._pickle", "build_boollist", Callee::ignored},
    {"torch.jit._pickle", "restore_type_tag", Callee::ignored},
    {"argparse", "Namespace", Callee::ignored},
    {"numpy", "dtype", Callee::ignored},
    {"numpy.core.multiarray", "scalar", Callee::ignored},
    {"numpy._core.multiarray", "scalar", Callee::ignored},
    {"_codecs", "encode", Callee::ignored},
};
constexpr Global script_class{"", "", Callee::module};

/// Values refer to each other by index, so cycles and deep nesting cost nothing to free.
struct Value {
  enum class Kind : uint8_t { other, integer, text, list, table, module, global, storage, tensor };
  Kind kind = Kind::other;
  bool visited = false;
  int64_t integer = 0;
  std::string_view text;
  const Global* global = nullptr;
  std::vector<int> items;  // keys and values in turn for a table; arguments for a storage or tensor
};
using Kind = Value::Kind;

class Machine {
 public:
  Machine(std::string_view program, const StorageReader& read_storage, const std::string& source)
      : program_(program), read_storage_(read_storage), source_(source) {}

  TensorMap read() {
    for (int count = 0; step(); ++count) {
      require_input(count < max_instructions, "{}: its pickle exceeds the limit of {} instructions",
                    source_, max_instructions);
    }
    int root = pop();
    const std::vector<int>& members = values_[root].items;
    for (size_t i = 0; i + 1 < members.size(); i += 2) {
      if (values_[members[i]].text == "state_dict") root = members[i + 1];
    }
    collect(root, "", 0);
    return std::move(tensors_);
  }

 private:
  void expect(bool holds, const char* otherwise) const {
    require_input(holds, "{}: its pickle is damaged at byte {}: {}; fetch the file again", source_,
                  at_, otherwise);
  }

  std::string_view take(uint64_t count) {
    expect(count <= program_.size() - at_, "it ends early");
    at_ += count;
    return program_.substr(at_ - count, count);
  }

  std::string_view take_line() {
    const std::string_view line = take(program_.find('\n', at_) - at_);
    take(1);
    return line;
  }

  /// Little-endian. Of a longer number than 8 bytes, which no tensor has, the low part is kept.
  int64_t take_number(uint64_t bytes, bool is_signed = false) {
    const std::string_view digits = take(bytes);
    uint64_t value = is_signed && bytes > 0 && (digits.back() & 0x80) ? ~uint64_t{0} : 0;
    for (size_t i = bytes; i-- > 0;) value = value << 8 | static_cast<uint8_t>(digits[i]);
    return static_cast<int64_t>(value);
  }

  void push(Value value) {
    stack_.push_back(values_.size());
    values_.push_back(std::move(value));
  }

  int top() const {
    expect(!stack_.empty(), "a value is missing");
    return stack_.back();
  }

  int pop() { return pop_last(1)[0]; }

  std::vector<int> pop_last(size_t count) {
    expect(count <= stack_.size(), "a value is missing");
    std::vector<int> items(stack_.end() - count, stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  std::vector<int> pop_to_mark() {
    expect(!marks_.empty(), "a mark is missing");
    const size_t mark = marks_.back();
    marks_.pop_back();
    return pop_last(stack_.size() - mark);
  }

  void extend_top(const std::vector<int>& items) {
    std::vector<int>& to = values_[top()].items;
    to.append_range(items);
  }

  void recall(int64_t key) {
    expect(memo_.contains(key), "it refers to a value that it never made");
    stack_.push_back(memo_[key]);
  }

  /// Item `index` of a value, which must be of `kind`.
  const Value& item(const Value& value, size_t index, Kind kind) const {
    expect(index < value.items.size() && values_[value.items[index]].kind == kind,
           "a tensor is not described as PyTorch does it");
    return values_[value.items[index]];
  }

  void push_global(std::string_view module, std::string_view name) {
    const Global* global = std::ranges::find_if(
        allowed, [&](const Global& known) { return known.module == module && known.name == name; });
    if (module.starts_with("__torch__")) global = &script_class;
    require_input(global != std::end(allowed),
                  "{}: its pickle asks for {:.100}.{:.100}, which is not allowed in a file of "
                  "weights; save the model's state_dict alone, or use safetensors",
                  source_, module, name);
    push({.kind = Kind::global, .global = global});
  }

  void call() {
    const int arguments = pop();
    const Global* global = values_[pop()].global;
    expect(global != nullptr, "it calls something that is not a function");
    switch (global->callee) {
      case Callee::table: return push({Kind::table});
      case Callee::module: return push({Kind::module});
      case Callee::tensor: return push({.kind = Kind::tensor, .items = {arguments}});
      case Callee::first_argument:
        item(values_[arguments], 0, Kind::tensor);
        return stack_.push_back(values_[arguments].items[0]);
      default: return push({});
    }
  }

  /// Runs one instruction; Python's pickletools describes them. False after the last.
  bool step() {
    const auto integer = [&](int64_t value) { push({.kind = Kind::integer, .integer = value}); };
    const auto text = [&](int bytes) {
      push({.kind = Kind::text, .text = take(take_number(bytes))});
    };
    const auto list = [&](std::vector<int> items) {
      push({.kind = Kind::list, .items = std::move(items)});
    };
    const int64_t code = take_number(1);
    switch (code) {
      case '.': return false;
      case 0x80: take(1); break;  // PROTO
      case 0x95: take(8); break;  // FRAME
      case '(': marks_.push_back(stack_.size()); break;
      case 'G': take(8); [[fallthrough]];  // a float
      case 'N':
      case 0x88:
      case 0x89: push({}); break;  // None, True, False
      case 'K': integer(take_number(1)); break;
      case 'M': integer(take_number(2)); break;
      case 'J': integer(take_number(4, true)); break;
      case 0x8a: integer(take_number(take_number(1), true)); break;
      case 'C':
      case 0x8c: text(1); break;
      case 'B':
      case 'X': text(4); break;
      case '}': push({Kind::table}); break;
      case ']':
      case ')': list({}); break;
      case 0x85:
      case 0x86:
      case 0x87: list(pop_last(code - 0x84)); break;
      case 't': list(pop_to_mark()); break;
      case 'a': extend_top(pop_last(1)); break;
      case 's': extend_top(pop_last(2)); break;
      case 'e':
      case 'u': extend_top(pop_to_mark()); break;
      case 'q': memo_[take_number(1)] = top(); break;
      case 'r': memo_[take_number(4)] = top(); break;
      case 0x94: memo_.emplace(memo_.size(), top()); break;
      case 'h': recall(take_number(1)); break;
      case 'j': recall(take_number(4)); break;
      case 'c': {
        const std::string_view module = take_line();
        push_global(module, take_line());
        break;
      }
      case 0x93: {
        const std::vector<int> names = pop_last(2);
        push_global(values_[names[0]].text, values_[names[1]].text);
        break;
      }
      case 'R':
      case 0x81: call(); break;
      case 'Q': push({.kind = Kind::storage, .items = pop_last(1)}); break;
      case 'b': {  // BUILD: a TorchScript module takes its attributes
        const int state = pop();
        if (values_[top()].kind == Kind::module)
          std::swap(values_[top()].items, values_[state].items);
        break;
      }
      default: expect(false, "it has an instruction that PyTorch does not write");
    }
    return true;
  }

  /// From the arguments (storage, offset, sizes, strides, ...), where the storage is
  /// ("storage", type, key, device, count).
  Tensor rebuild(const Value& tensor) const {
    const Value& arguments = item(tensor, 0, Kind::list);
    const Value& id = item(item(arguments, 0, Kind::storage), 0, Kind::list);
    const Global* type = item(id, 1, Kind::global).global;
    const std::string_view key = item(id, 2, Kind::text).text;
    const Value &sizes = item(arguments, 2, Kind::list), &strides = item(arguments, 3, Kind::list);
    const int64_t offset = item(arguments, 1, Kind::integer).integer;
    expect(type->callee == Callee::storage && key.size() <= max_name &&
               sizes.items.size() <= Shape::max_rank,
           "a tensor has an unknown type or too many axes");

    const Tensor storage = read_storage_(std::string(key));
    View view{.dtype = type->dtype};
    // In floating point, so that no product overflows; sizes that pass are exact in it.
    const double stored = static_cast<int64_t>(storage.bytes() / size_of(view.dtype));
    double elements = 1, last = offset;
    for (size_t axis = 0; axis < sizes.items.size(); ++axis) {
      const int64_t size = item(sizes, axis, Kind::integer).integer;
      const int64_t stride = item(strides, axis, Kind::integer).integer;
      expect(size >= 0 && stride >= 0, "a tensor has a negative size or stride");
      if (size == 0) return empty({0}, view.dtype);
      view.shape.push_back(size);
      view.strides.push_back(size > 1 ? stride : 1);
      elements *= size;
      last += static_cast<double>(size - 1) * stride;
    }
    expect(offset >= 0 && last < stored && elements <= stored, "a tensor lies outside its storage");
    view.data = storage.data<uint8_t>() + offset * size_of(view.dtype);
    return Tensor::borrow(view, std::make_shared<Tensor>(storage));
  }

  void collect(int index, const std::string& name, int depth) {
    Value& value = values_[index];
    if (value.kind == Kind::tensor) {
      require_input(tensors_.size() < max_tensors, "{}: exceeds the limit of {} tensors", source_,
                    max_tensors);
      tensors_[name] = rebuild(value);
    }
    if ((value.kind != Kind::table && value.kind != Kind::module) || value.visited) return;
    value.visited = true;
    require_input(depth < max_depth, "{}: is nested deeper than the limit of {}", source_,
                  max_depth);
    for (size_t i = 0; i + 1 < value.items.size(); i += 2) {
      const Value& key = values_[value.items[i]];
      if (key.kind != Kind::text) continue;
      expect(name.size() + key.text.size() <= max_name, "a name is too long");
      collect(value.items[i + 1], (name.empty() ? "" : name + ".").append(key.text), depth + 1);
    }
  }

  std::string_view program_;
  const StorageReader& read_storage_;
  const std::string& source_;
  size_t at_ = 0;
  std::vector<Value> values_;
  std::vector<int> stack_;
  std::vector<size_t> marks_;
  std::map<int64_t, int> memo_;
  TensorMap tensors_;
};

}  // namespace

TensorMap read_pickle(std::string_view program, const StorageReader& read_storage,
                      const std::string& source) {
  return Machine(program, read_storage, source).read();
}

}  // namespace ppap
