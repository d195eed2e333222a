#pragma once

#include "codec/filters/geometry.h"
#include "codec/filters/kernels.h"

namespace tensorstash::filters {

/// Appends the compressed size and stream, or 0 and the stream itself if the codec cannot shrink it.
void put_compressed(Codec codec, Bytes stream, Buffer& out);
/// Returns where the stream lies: at `out`, or within the input.
const uint8_t* take_compressed(Codec codec, ByteReader& in, MutableBytes out);

constexpr size_t bytes_for(size_t bits) { return (bits + 7) / 8; }

/// Tiers and buckets store how many values they hand on if their stream is this long, which saves its reader a pass.
constexpr size_t counted_stream_bytes_min = 8192;

/// The scratch that one step may need for a stream of `count` bytes, either way.
/// It takes up to three pieces that come to 9/8 of its stream, and a side chain's stream is 1/8 as long.
constexpr size_t step_scratch_bytes(size_t count) { return padded(count + count / 2) + 6 * padded(64); }
/// Most chains touch little of it.
constexpr size_t chain_scratch_bytes(size_t count) { return steps_max * step_scratch_bytes(count); }

/// Appends the coded form of `stream`, which has `slack_bytes` readable behind it. An empty stream takes no bytes.
void encode_chain(const Kernels& kernels, const Step* step, Bytes stream, Buffer& out, uint8_t* scratch);

}  // namespace tensorstash::filters
