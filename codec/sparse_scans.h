#pragma once

#include "codec/bytes.h"

namespace tensorstash {

/// The vector loops of the sparse checks, for one of int32 and int64. Values need no alignment or slack.
struct SparseScans {
  /// Whether each lies in [0, end). `end` is at most 2^63-1.
  bool (*all_below)(Bytes values, uint64_t end);
  /// Whether none is less than the one before. There is at least one, and the first is not negative.
  bool (*never_falls)(Bytes values);
};

/// The fastest that this processor runs, for values of 4 or 8 bytes.
const SparseScans& sparse_scans(size_t item_bytes);

}  // namespace tensorstash
