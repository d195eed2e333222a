#pragma once

#include <vector>

#include "codec/catalog.h"
#include "codec/stream.h"
#include "codec/summary.h"

namespace tensorstash {

/// A frame's elements as they go into a segment.
struct EncodedFrame {
  struct Record {
    uint64_t index = 0;
    /// Where its record's entry starts in `bytes`.
    size_t head = 0;
  };
  /// Chunks of an element that spans frames. Its record can be made only once all of them have been placed.
  struct Piece {
    uint64_t index = 0;
    std::vector<uint32_t> chunk_sizes;
    /// In the last piece only: the start of the record's body.
    Buffer metadata;
  };

  Buffer bytes;
  std::vector<Record> records;
  std::optional<Piece> piece;
  /// The ids that must be defined before these records; a schema comes before its layouts.
  std::vector<uint32_t> definitions;
  Summary summary;
};

/// Filters, compresses and checksums a frame into `out`, whose memory it reuses.
/// Any number of threads may encode frames with one catalog.
void encode_frame(const RawFrame& frame, Catalog& catalog, EncodedFrame& out);

/// Appends the record of a large element, whose chunk entries lie back to back and end `gap_bytes` before it.
void put_large_record(Bytes metadata, std::span<const uint32_t> chunk_sizes, uint64_t gap_bytes, uint64_t salt,
                      Buffer& out);

}  // namespace tensorstash
