#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "codec/dtype.h"

namespace tensorstash {

/// A run of one field's bytes: the whole field, or what one chunk holds of it. Filters work on parts.
struct Part {
  DType dtype = DType::none;
  /// The whole field's shape.
  std::span<const uint64_t> shape;
  /// Where the part starts in the field. This and `size_bytes` are multiples of the item size.
  uint64_t offset_bytes = 0;
  /// At most limits::chunk_bytes, and at most limits::chunk_values values.
  size_t size_bytes = 0;
};

/// How decoded bytes are written. Streaming them past the cache saves reading each line first, and leaves the cache to
/// the stored bytes. It pays where they would have left the cache before their use.
enum class Stores : bool { cached, streamed };

}  // namespace tensorstash
