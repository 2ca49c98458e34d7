// The two kinds of error, and the checks that raise them.
#pragma once

#include <fmt/core.h>

#include <stdexcept>

namespace ppap {

/// Something failed: a broken precondition, a full disk, a device fault. Exit status 1.
struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// The user's file, flag or setting is wrong. Exit status 2.
/// The message names the file, the place in it, the cause and the remedy.
struct InputError : Error {
  using Error::Error;
};

template <class... Args>
[[noreturn]] void fail(fmt::format_string<const Args&...> message, const Args&... args) {
  throw Error(fmt::vformat(message, fmt::make_format_args(args...)));
}

template <class... Args>
[[noreturn]] void reject(fmt::format_string<const Args&...> message, const Args&... args) {
  throw InputError(fmt::vformat(message, fmt::make_format_args(args...)));
}

/// Throws Error unless `holds`.
template <class... Args>
void require(bool holds, fmt::format_string<const Args&...> message, const Args&... args) {
  if (!holds) fail<Args...>(message, args...);
}

/// Throws InputError unless `holds`.
template <class... Args>
void require_input(bool holds, fmt::format_string<const Args&...> message, const Args&... args) {
  if (!holds) reject<Args...>(message, args...);
}

}  // namespace ppap
