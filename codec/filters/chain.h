#pragma once

#include "codec/filters/geometry.h"
#include "codec/filters/kernels.h"

namespace tensorstash::filters {

/// The scratch that `encode_chain` needs for a stream of `count` bytes.
constexpr size_t chain_scratch_bytes(size_t count) { return steps_max * (padded(count) + padded(count / 8)); }

/// Appends the coded form of `stream`, which has `slack_bytes` readable behind it. An empty stream takes no bytes.
void encode_chain(const Kernels& kernels, const Step* step, Bytes stream, Buffer& out, uint8_t* scratch);

/// Reads a stream of `count` bytes and returns where it lies: at `out`, or within the input if it was stored raw.
/// `out` and `spare` each have `padded(count)` bytes.
const uint8_t* decode_chain(const Kernels& kernels, const Step* step, size_t count, ByteReader& in, uint8_t* out,
                            uint8_t* spare);

}  // namespace tensorstash::filters
