#pragma once

#include "codec/filters/geometry.h"
#include "codec/filters/kernels.h"

/// The stages of apply_plan that planning tries by themselves.
namespace tensorstash::filters {

/// Writes the part's lanes and appends what else restores its values: its own table, or its patches.
/// Returns where the lanes lie, which for the identity is `data`, or null if the map refuses.
const uint8_t* map_values(const Kernels& kernels, const ValueMap& map, const Part& part, const uint8_t* data,
                          uint8_t* lanes, Buffer& out);

/// Applies all of a prediction but its fold. The result lies at `lanes` or in one of `turns`; only the second of
/// those may be `lanes` itself.
const uint8_t* predict(const LaneKernels& kernels, const Prediction& prediction, const Part& part, const uint8_t* lanes,
                       std::array<uint8_t*, 2> turns);

}  // namespace tensorstash::filters
