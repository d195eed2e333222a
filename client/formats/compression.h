#pragma once

#include <memory>
#include <string_view>

#include "codec/bytes.h"

namespace tensorstash::formats {

class Input;

/// What may be wrapped around a whole file.
enum class Compression : uint8_t {
  none,
  gzip,  ///< One member or several.
  zlib,
  deflate,  ///< With no header or checksum, as in a zip file.
  snappy,   ///< TensorFlow's framing: raw blocks, each after its size as a big-endian uint32.
};

/// What a name that ends in .gz, .gzip, .tgz, .zlib, .zz or .snappy asks for, in any letter case.
Compression compression_for_name(std::string_view name);

class Decompressor {
 public:
  virtual ~Decompressor() = default;
  /// Appends about `wanted` bytes to `out`, or none. Returns false at a clean end, and throws DataLoss for damage.
  virtual bool read(uint64_t wanted, Buffer& out) = 0;
  /// How many compressed bytes it has used.
  virtual uint64_t position() const = 0;
};

class Compressor {
 public:
  virtual ~Compressor() = default;
  /// Appends to `out` whatever is ready, which after the `last` piece is everything.
  virtual void write(Bytes piece, bool last, Buffer& out) = 0;
};

/// The most that one call of Compressor::write takes: TensorFlow cannot read larger snappy blocks.
constexpr size_t compressor_piece_bytes = 262'144;

/// Neither takes Compression::none.
std::unique_ptr<Decompressor> make_decompressor(Compression compression, std::unique_ptr<Input> compressed);
std::unique_ptr<Compressor> make_compressor(Compression compression);

}  // namespace tensorstash::formats
