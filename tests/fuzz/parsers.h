// The parsers that we wrote, as functions of any bytes. inputs/NAME holds each one's seeds, and the
// inputs that once broke it.
#pragma once

#include <map>
#include <string>

#include "tensor/file.h"

namespace ppap::test {

/// Returns if it could read `bytes`, and throws an InputError if not. Anything else is a fault.
/// `folder` is an existing one for its files.
using Parser = void (*)(std::string_view bytes, const fs::path& folder);

const std::map<std::string, Parser>& parsers();

}  // namespace ppap::test
