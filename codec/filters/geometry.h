#pragma once

#include <algorithm>
#include <bit>

#include "codec/bytes.h"
#include "codec/filters/part.h"
#include "codec/filters/stages.h"

namespace tensorstash::filters {

/// Filters see a complex number as two values.
constexpr size_t values_per_item(DType dtype) { return traits_of(dtype).type_class == DTypeClass::complex ? 2 : 1; }
constexpr size_t value_bytes(DType dtype) { return item_bytes(dtype) >> (values_per_item(dtype) - 1); }
constexpr size_t value_count(const Part& part) { return part.size_bytes >> std::countr_zero(value_bytes(part.dtype)); }

/// The extent of an axis, where 1 is the last. An axis that the part lacks has extent 1.
inline uint64_t extent_of(const Part& part, size_t axis) {
  return axis == 0 || axis > part.shape.size() ? 1 : std::max<uint64_t>(part.shape[part.shape.size() - axis], 1);
}

/// How many values the last `axes` axes span: at least 1, and bounded whatever the shape holds.
inline size_t span_of(const Part& part, size_t axes) {
  constexpr uint64_t most = 0xffff'ffff;
  uint64_t span = values_per_item(part.dtype);
  for (size_t axis = 1; axis <= std::min(axes, part.shape.size()); ++axis) {
    span = std::min(span * std::min(extent_of(part, axis), most), most);
  }
  return span;
}

/// How many planes a planar prediction makes of the part; 1 if it has no short last axis.
inline size_t interleaved_channels(const Part& part) {
  const size_t channels = span_of(part, 1);
  return values_per_item(part.dtype) == 1 && channels <= 4 && value_count(part) % channels == 0 ? channels : 1;
}

inline size_t planes_of(const Prediction& prediction, const Part& part) {
  return prediction.planar ? interleaved_channels(part) : 1;
}

/// The distance between neighbours along the axis with `axes` axes after it, once lanes lie in `planes` planes.
inline size_t delta_stride(const Part& part, size_t axes, size_t planes) {
  if (planes == 1) return span_of(part, axes);
  return (axes == 0 ? value_count(part) : span_of(part, axes)) / planes;
}

/// Room for `bytes` of scratch that kernels may overrun, which keeps what follows aligned.
constexpr size_t padded(size_t bytes) { return (bytes + 63) / 64 * 64 + slack_bytes; }

/// Calls `body` with a zero of the unsigned type that has this size.
template <typename Body>
decltype(auto) with_unsigned(size_t bytes, Body body) {
  if (bytes == 1) return body(uint8_t{});
  if (bytes == 2) return body(uint16_t{});
  if (bytes == 4) return body(uint32_t{});
  return body(uint64_t{});
}

}  // namespace tensorstash::filters
