#pragma once

#include <memory>
#include <vector>

#include "codec/compressor.h"
#include "codec/filters/plan.h"

namespace tensorstash {

/// A part and its bytes, which have `slack_bytes` readable behind them.
struct Sample {
  Part part;
  const uint8_t* data = nullptr;
};

/// How the plans of one call to Planner::plans_for fared.
struct Outcome {
  uint64_t parts = 0;
  uint64_t misses = 0;  ///< Parts that the first plan refused.
  uint64_t raw_bytes = 0;
  uint64_t stored_bytes = 0;
};

/// Finds the filters for one numeric field from its data alone, and keeps them fitting as the data changes.
/// Thread-safe.
class Planner {
 public:
  /// Plans may use `codec` where it earns its time.
  explicit Planner(Codec codec);
  ~Planner();

  /// The plans to try in turn on `upcoming`: the non-empty parts, all of one dtype, that are about to be encoded.
  /// A part that no plan takes goes to the codec as it is. Mostly returns the last answer, at no cost.
  std::vector<std::shared_ptr<const Plan>> plans_for(std::span<const Sample> upcoming);
  void report(const Outcome& outcome);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tensorstash
