#pragma once

#include "client/formats/compression.h"

namespace tensorstash::formats {

/// Gives the same bytes and errors as `decompressor`, which it runs a little ahead on a thread of its own.
/// If no core is spare, it returns `decompressor` itself.
std::unique_ptr<Decompressor> read_ahead(std::unique_ptr<Decompressor> decompressor);

}  // namespace tensorstash::formats
