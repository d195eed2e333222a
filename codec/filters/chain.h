#pragma once

#include "codec/filters/geometry.h"
#include "codec/filters/kernels.h"

namespace tensorstash::filters {

/// Appends the compressed size and stream, or 0 and the stream itself if the codec cannot shrink it.
void put_compressed(Codec codec, Bytes stream, Buffer& out);
/// Returns where the stream lies: at `out`, or within the input.
const uint8_t* take_compressed(Codec codec, ByteReader& in, MutableBytes out);

/// The scratch that coding a stream of `count` bytes may need, either way. Most chains touch little of it.
/// A step takes up to three pieces that come to 9/8 of its stream, and a side chain's stream is 1/8 as long.
constexpr size_t chain_scratch_bytes(size_t count) { return steps_max * (padded(count + count / 2) + 6 * padded(64)); }

/// Appends the coded form of `stream`, which has `slack_bytes` readable behind it. An empty stream takes no bytes.
void encode_chain(const Kernels& kernels, const Step* step, Bytes stream, Buffer& out, uint8_t* scratch);

/// Reads a stream of `count` bytes and returns where it lies: at `out`, which has `padded(count)` bytes, or within
/// the input if it was stored raw.
const uint8_t* decode_chain(const Kernels& kernels, const Step* step, size_t count, ByteReader& in, uint8_t* out,
                            uint8_t* scratch);

}  // namespace tensorstash::filters
