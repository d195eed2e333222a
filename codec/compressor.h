#pragma once

#include <optional>
#include <string_view>

#include "codec/bytes.h"

namespace tensorstash {

/// A general-purpose compressor. The numbers are part of the file format.
enum class Codec : uint8_t { none = 0, snappy = 1, zstd = 2 };

std::string_view name_of(Codec codec);
/// Throws InvalidArgument, listing the choices, for an unknown name.
Codec codec_named(std::string_view name);

/// Appends to `out` one stream that holds `pieces` back to back, reading each where it lies.
void compress(Codec codec, std::span<const Bytes> pieces, Buffer& out);

/// Throws DataLoss, with both sizes, unless the stream declares `expected` raw bytes. Decodes nothing.
void check_declared_size(Codec codec, Bytes stream, uint64_t expected);

/// Decodes a stream straight into `pieces`. Throws DataLoss unless it fills them exactly, with nothing left over.
void decompress(Codec codec, Bytes stream, std::span<const MutableBytes> pieces);

}  // namespace tensorstash
