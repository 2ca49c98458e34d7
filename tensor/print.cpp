// Tensors as text, in NumPy's manner.
#include <fmt/format.h>

#include <ostream>

#include "tensor/tensor.h"

namespace ppap {
namespace {

constexpr int64_t edge_items = 3;  // a long axis shows so many at each end

void append(std::string& text, const Tensor& x, int depth) {
  if (x.rank() == 0) {
    const bool is_integer = x.dtype() >= DType::u8;
    text +=
        is_integer ? fmt::format("{:5}", x.values<int64_t>()[0]) : fmt::format("{:9.4g}", x.item());
    return;
  }
  const std::string gap =
      x.rank() == 1 ? " " : std::string(x.rank() - 1, '\n') + std::string(depth + 1, ' ');
  const int64_t count = x.size(0);
  text += '[';
  for (int64_t i = 0; i < count; ++i) {
    if (i > 0) text += gap;
    if (i == edge_items && count > 2 * edge_items + 2) {
      text += "..." + gap;
      i = count - edge_items;
    }
    append(text, x.detach(x.view().selected(0, i)), depth + 1);
  }
  text += ']';
}

}  // namespace

std::string Tensor::str() const {
  std::string text = describe();
  if (*this) append(text += '\n', *this, 0);
  return text;
}

std::ostream& operator<<(std::ostream& stream, const Tensor& x) { return stream << x.str(); }

}  // namespace ppap
