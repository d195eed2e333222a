#pragma once

#include <optional>

#include "codec/filters/planner.h"
#include "codec/filters/stages.h"

/// How each stage of a plan is found. A cost is stored bytes plus the price of the time that decoding takes.
namespace tensorstash::filters {

struct Priorities {
  /// The codec that chains may end in.
  Codec codec = Codec::none;
  /// By what share a field may grow to be read faster by a share of 1: at 0.2, 1% of size is worth 5% of time.
  double speed_weight = 0;
};

/// What priorities come to for data of a given size.
struct Prices {
  Codec codec = Codec::none;
  /// How many bytes a nanosecond of decoding is worth.
  double bytes_per_ns = 0;

  /// One pass of vector code over `bytes` in all, which lie in so many `streams`.
  double pass(double bytes, double streams) const { return bytes_per_ns * (bytes / 64 + 4 * streams); }
};

using Histogram = std::array<uint32_t, 256>;

struct ChainChoice {
  Chain chain;
  double cost = 0;
};

/// The cost of `streams` through the codec, unless a first few show that it is well above `limit`.
std::optional<double> codec_cost(std::span<const Bytes> streams, const Prices& prices, double limit);

/// The cheapest chain found for streams like these, each of which has `slack_bytes` readable behind it.
ChainChoice search_chain(std::span<const Bytes> streams, const Prices& prices);

struct PlanChoice {
  Plan plan;
  /// For the samples that the map took.
  double cost = 0;
  std::vector<bool> taken;
};

/// The cheapest plan found with `map`, unless it refuses most of the samples.
/// Given a `hint`, only that prediction and none at all are tried.
std::optional<PlanChoice> search_plan(const ValueMap& map, std::span<const Sample> samples,
                                      const Priorities& priorities, const Prediction* hint);

/// What maps are found from. Crops may lack a field's rare values, so a few whole parts go with them.
struct Evidence {
  std::span<const Sample> samples;
  std::span<const Sample> whole;
};

/// A narrow map for integers, or a scaled one for floats.
std::optional<ValueMap> find_integer_map(const Evidence& evidence);
/// A table of all the values, which keeps those of `previous` if there is room.
std::optional<ValueMap> find_full_table(const Evidence& evidence, const ValueMap* previous);
/// A table of the commonest values, if they make up nearly all.
std::optional<ValueMap> find_partial_table(const Evidence& evidence);
std::optional<ValueMap> find_own_table(const Evidence& evidence);

}  // namespace tensorstash::filters
