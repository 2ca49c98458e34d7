#include "cuda/libraries.h"

#include <dlfcn.h>

#include "tensor/error.h"

namespace ppap::cuda {

void* find_function(const char* file, const char* function) {
  void* library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
  void* address = library ? dlsym(library, function) : nullptr;
  if (!address) {
    reject("{}. Install {}, or add its folder to LD_LIBRARY_PATH", dlerror(), file);
  }
  return address;
}

}  // namespace ppap::cuda
