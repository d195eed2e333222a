#pragma once

#include "codec/filters/search.h"

namespace tensorstash::filters {

using Plans = std::vector<std::shared_ptr<const Plan>>;

struct Proposal {
  /// The best first; none if the codec alone does better.
  Plans plans;
  /// Whether the first plan has a table of all the values seen, which should grow as others turn up.
  bool table_is_full = false;
};

/// Searches for the best plan with each map that suits the evidence. `table` is the full table in use, if any.
Proposal propose_plans(const Evidence& evidence, Codec codec, const ValueMap* table);

/// The samples, and an uncropped run as long as snappy's reach, which shows repeats that crops would hide.
std::vector<Sample> trial_samples(const Evidence& evidence);

/// What the samples take under `plans`, and under `codec` where none applies.
size_t stored_bytes(const Plans& plans, std::span<const Sample> samples, Codec codec);

}  // namespace tensorstash::filters
