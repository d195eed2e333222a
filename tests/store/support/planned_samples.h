#pragma once

#include "codec/filters/stages.h"
#include "tests/store/support/elements.h"

namespace tensorstash::test {

struct PlannedSample {
  Plan plan;
  Leaf leaf;
};

/// Hand-made plans that use every filter between them, each with an array of this shape that it takes.
/// The format fixture holds these values, so add to the end and change none.
std::vector<PlannedSample> planned_samples(uint64_t rows, uint64_t columns);

}  // namespace tensorstash::test
