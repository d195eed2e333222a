#pragma once

#include <memory>
#include <string>

#include "codec/bytes.h"
#include "codec/filters/part.h"

namespace tensorstash {

/// A list of lossless filters with their parameters and tables. A segment stores it once, and chunks name it.
/// Immutable, so any number of threads may use one.
struct Plan;

void serialize_plan(const Plan& plan, Buffer& out);
/// Throws DataLoss for anything that is not exactly one valid plan.
std::shared_ptr<const Plan> parse_plan(Bytes bytes);
/// The filters' names for users, such as "table+delta+bitpack".
std::string describe_plan(const Plan& plan);

/// Appends the filtered form of a numeric, non-empty part, which delimits itself. Returns false, with `out` as it was,
/// if the plan cannot give back these exact bits or does not make them smaller.
/// `data` need not be aligned, and must have `slack_bytes` readable behind it.
bool apply_plan(const Plan& plan, const Part& part, const uint8_t* data, Buffer& out);

/// Reads one filtered part from `in`, which has `slack_bytes` readable behind it, and writes exactly
/// `part.size_bytes` to `out`. Throws DataLoss for malformed input or a plan that does not suit the part. Stays within
/// bounds whatever the input holds, even if it changes meanwhile.
void undo_plan(const Plan& plan, const Part& part, ByteReader& in, uint8_t* out, Stores stores = Stores::cached);

}  // namespace tensorstash
