#pragma once

#include "codec/stream.h"

namespace tensorstash {

/// Calls `visit(field position, Bytes)` with all that a frame holds of each of an element's fields: whole values, if
/// they are numbers. For an element that spans frames, it passes over the fields of which this frame holds nothing.
template <typename Visit>
void for_each_run(const RawFrame& frame, const RawFrame::Element& element, Visit&& visit) {
  const Schema& schema = *frame.schemas[element.schema];
  const uint64_t* const extents = frame.extents.data() + element.first_extent;
  const uint8_t* next = element.data;
  const auto take = [&](uint32_t position, size_t size) {
    visit(position, Bytes(next, size));
    next += size;
  };
  if (element.whole()) {
    uint32_t position = 0;
    for (const Field& field : schema.fields()) take(position++, field.size_bytes(extents));
    return;
  }
  uint32_t current = 0;
  size_t size = 0;
  for (size_t chunk = element.first_chunk; chunk < element.end_chunk; ++chunk) {
    for_each_part(schema, extents, frame.chunks[chunk], [&](uint32_t position, const Part& part) {
      if (position != current && size > 0) take(current, std::exchange(size, 0));
      current = position;
      size += part.size_bytes;
    });
  }
  take(current, size);
}

/// Makes the numbers of a big-endian element little-endian, in `payload`, which `frame` points into. The lengths in an
/// array of strings are little-endian already: throws InvalidArgument if it has the whole array and they do not fit
/// it. Throws Unimplemented for a variant.
void swap_element(const RawFrame& frame, const RawFrame::Element& element, MutableBytes payload);

}  // namespace tensorstash
