#pragma once

#include <memory>
#include <vector>

#include "codec/compressor.h"
#include "codec/definitions.h"

// A chunk is: a varint of its raw size, whether it has filters, and its codec; if it has filters, a plan id for each
// part (0 for none); one codec stream that gathers the parts with no plan; then each filtered part.

namespace tensorstash {

struct PartToEncode {
  Part part;
  const uint8_t* data = nullptr;
  /// The plans to try, in order.
  std::span<const std::shared_ptr<const Plan>> plans;

  // Results:
  /// The position in `plans` of the one that took the part, or `plans.size()`.
  size_t plan = 0;
  /// For a part with no plan, its share of the codec stream.
  size_t stored_bytes = 0;
};

/// Gives the ids of the plans that a chunk turns out to use.
class PlanIds {
 public:
  virtual uint32_t id_of(size_t part, size_t plan) = 0;

 protected:
  ~PlanIds() = default;
};

/// Appends one chunk. Returns the codec of its stream, which is `none` where `codec` did not earn its time.
Codec encode_chunk(std::span<PartToEncode> parts, Codec codec, PlanIds& ids, Buffer& out);

struct PartToDecode {
  Part part;
  uint8_t* destination = nullptr;
  Stores stores = Stores::cached;
};

/// Throws DataLoss unless the chunk and its codec declare the sizes of `parts`. Decodes nothing.
void check_chunk(Bytes chunk, std::span<const PartToDecode> parts);
/// Whether the chunk's first bytes show all that `check_chunk` would, given the total size of its parts.
bool check_chunk_quickly(Bytes chunk, uint64_t raw_bytes);

/// Throws DataLoss unless the chunk fills every part exactly, with nothing left over.
void decode_chunk(Bytes chunk, std::span<const PartToDecode> parts, const Definitions& definitions);

}  // namespace tensorstash
