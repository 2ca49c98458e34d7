// NVIDIA's libraries are loaded on first use, so the program starts at once, and without them.
#pragma once

#include <string>

namespace ppap::cuda {

/// "9.19.0" from 91900.
inline std::string version_text(size_t version) {
  return std::to_string(version / 10000) + "." + std::to_string(version / 100 % 100) + "." +
         std::to_string(version % 100);
}

/// The address of `function` in the shared library `file`. An InputError if there is none.
void* find_function(const char* file, const char* function);

/// Declares a member that is called like the library's function, in a struct that has a `file`.
#define PPAP_IMPORT(function)      \
  decltype(&::function) function = \
      reinterpret_cast<decltype(&::function)>(find_function(file, #function))

#define PPAP_QUOTE(text) #text
#define PPAP_LIBRARY_FILE(name, major_version) "lib" name ".so." PPAP_QUOTE(major_version)

}  // namespace ppap::cuda
