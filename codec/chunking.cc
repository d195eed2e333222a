#include "codec/chunking.h"

#include <algorithm>

#include "codec/limits.h"

namespace tensorstash {
namespace {

/// Fields up to this size share chunks. Reading one of them may decode its neighbours, but never a larger field.
constexpr uint64_t shared_field_bytes_max = 4 * limits::KiB;
constexpr uint64_t shared_chunk_bytes_max = 64 * limits::KiB;

constexpr uint64_t divide_up(uint64_t a, uint64_t b) { return (a + b - 1) / b; }

/// Cuts evenly, between the largest sub-arrays that fit, so that filters see whole rows and planes.
uint64_t chunk_bytes_of(const Field& field, const uint64_t* extents) {
  uint64_t unit = std::max<uint64_t>(item_bytes(field.dtype), 1);
  const uint64_t most = is_numeric(field.dtype) ? std::min<uint64_t>(limits::chunk_bytes, limits::chunk_values * unit)
                                                : limits::chunk_bytes;
  const uint64_t size = field.size_bytes(extents);
  if (size <= most) return size;
  if (is_numeric(field.dtype)) {
    const Shape shape = field.shape(extents);
    for (size_t axis = shape.size(); axis > 0 && unit * shape[axis - 1] <= most; --axis) unit *= shape[axis - 1];
  }
  const uint64_t units = size / unit;
  return divide_up(units, divide_up(units, most / unit)) * unit;
}

}  // namespace

void cut_into_chunks(const Schema& schema, const uint64_t* extents, uint64_t raw_bytes, std::vector<ChunkSpan>& out) {
  const auto fields = static_cast<uint32_t>(schema.fields().size());
  if (raw_bytes <= small_element_bytes) {
    out.emplace_back() = {0, fields, 0, static_cast<uint32_t>(raw_bytes)};
    return;
  }
  bool sharing = false;
  for (uint32_t position = 0; position < fields; ++position) {
    const Field& field = schema.fields()[position];
    const uint64_t size = field.size_bytes(extents);
    if (size > shared_field_bytes_max) {
      const uint64_t step = chunk_bytes_of(field, extents);
      for (uint64_t offset = 0; offset < size; offset += step) {
        out.push_back({position, position + 1, static_cast<uint32_t>(offset),
                       static_cast<uint32_t>(std::min(step, size - offset))});
      }
      sharing = false;
    } else if (sharing && out.back().size_bytes + size <= shared_chunk_bytes_max) {
      out.back().end_field = position + 1;
      out.back().size_bytes += static_cast<uint32_t>(size);
    } else if (size > 0) {
      out.push_back({position, position + 1, 0, static_cast<uint32_t>(size)});
      sharing = true;
    }
  }
}

}  // namespace tensorstash
