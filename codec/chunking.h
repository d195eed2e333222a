#pragma once

#include <vector>

#include "codec/filters/part.h"
#include "codec/schema.h"

namespace tensorstash {

/// An element up to this size is one chunk, inside its record and under the record's checksum.
constexpr uint64_t small_element_bytes = 8192;

/// The raw bytes of one chunk: either the whole fields [first_field, end_field), or a run of one large field.
struct ChunkSpan {
  uint32_t first_field = 0;
  uint32_t end_field = 0;
  uint32_t offset_bytes = 0;
  uint32_t size_bytes = 0;
};

/// Appends an element's chunks, which cover its fields' bytes in order. `extents` have passed Schema::check_extents,
/// which gave `raw_bytes`. Writers, the daemon and readers all derive the cuts from this, so it is part of the format.
void cut_into_chunks(const Schema& schema, const uint64_t* extents, uint64_t raw_bytes, std::vector<ChunkSpan>& out);

/// Calls `visit(field position, Part)` for each of a chunk's non-empty parts.
template <typename Visit>
void for_each_part(const Schema& schema, const uint64_t* extents, const ChunkSpan& span, Visit&& visit) {
  const bool alone = span.end_field - span.first_field == 1;
  for (uint32_t position = span.first_field; position < span.end_field; ++position) {
    const Field& field = schema.fields()[position];
    const size_t size = alone ? span.size_bytes : field.size_bytes(extents);
    if (size > 0) visit(position, Part{field.dtype, field.shape(extents), span.offset_bytes, size});
  }
}

}  // namespace tensorstash
