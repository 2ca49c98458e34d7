// Matrix products through cuBLASLt.
#pragma once

#include <memory>
#include <string>

#include "tensor/view.h"

namespace ppap::cuda {

/// out = a b + bias + addend, laid out as in Matmul. The bias is optional, and has out's type.
struct Product {
  View a, b, out, bias, addend;
};

/// Loads the library.
std::string cublas_version();

class Cublas {
 public:
  Cublas();
  ~Cublas();
  /// False, with nothing changed, if the library has no algorithm for it.
  bool multiply(const Product& product);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Has the library check the descriptors of a product, which needs no GPU. Throws if it objects.
void describe_to_cublas(const Product& product);

}  // namespace ppap::cuda
