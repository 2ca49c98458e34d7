// cuBLASLt and cuDNN are loaded when a GPU is opened, so the program starts at once without them.
#pragma once

namespace ppap::cuda {

/// The address of `function` in the shared library `file`. An InputError if there is none.
void* find_function(const char* file, const char* function);

/// Declares a member that is called like the library's function, in a struct that has a `file`.
#define PPAP_IMPORT(function)      \
  decltype(&::function) function = \
      reinterpret_cast<decltype(&::function)>(find_function(file, #function))

#define PPAP_QUOTE(text) #text
#define PPAP_LIBRARY_FILE(name, major_version) "lib" name ".so." PPAP_QUOTE(major_version)

}  // namespace ppap::cuda
