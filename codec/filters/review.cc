#include "codec/filters/review.h"

#include <cmath>

#include "codec/filters/table.h"
#include "codec/limits.h"

namespace tensorstash::filters {
namespace {

/// The weight of speed: by default, and where size is nearly all that counts.
constexpr double usual_weight = 0.7;
constexpr double thrifty_weight = 0.003;

bool takes_all(const PlanChoice& choice) { return std::ranges::find(choice.taken, false) == choice.taken.end(); }

ValueMap identity_for(DType dtype) {
  const auto size = static_cast<uint8_t>(value_bytes(dtype));
  return {ValueMap::Kind::identity, size, size};
}

size_t raw_bytes(std::span<const Sample> samples) {
  size_t raw = 0;
  for (const Sample& sample : samples) raw += sample.part.size_bytes;
  return raw;
}

/// Cost for each raw byte taken.
double rate_of(const PlanChoice& choice, std::span<const Sample> samples) {
  size_t raw = 0;
  for (size_t i = 0; i < samples.size(); ++i) raw += choice.taken[i] ? samples[i].part.size_bytes : 0;
  return choice.cost / static_cast<double>(raw);
}

Proposal propose_at(const Priorities& priorities, const Evidence& evidence, const ValueMap* previous_table) {
  const std::span<const Sample> samples = evidence.samples;
  const ValueMap identity = identity_for(samples[0].part.dtype);
  std::vector<PlanChoice> choices;
  // Once a map has taken every sample into narrower lanes, the later ones are mere fallbacks and get a quick search.
  std::optional<Prediction> settled;
  const auto search = [&](const std::optional<ValueMap>& map, bool is_fallback) {
    if (!map) return false;
    std::optional<PlanChoice> choice =
        search_plan(*map, samples, priorities, is_fallback && settled ? &*settled : nullptr);
    if (!choice) return false;
    if (map->table) choice->cost += static_cast<double>(map->table->table().total_size());
    if (takes_all(*choice) && map->lane_bytes < map->value_bytes) settled = choice->plan.prediction;
    choices.push_back(std::move(*choice));
    return true;
  };

  const SharedTable* full_table = nullptr;
  if (identity.value_bytes > 1) {
    search(find_integer_map(evidence), false);
    if (!settled || choices[0].plan.map.lane_bytes > 1) {
      if (search(find_full_table(evidence, previous_table), false)) {
        full_table = choices.back().plan.map.table.get();
        // What the table refuses is likely to fit one of its own, though on a crop that may look the cheaper.
        PlanChoice own = choices.back();
        own.plan.map = {ValueMap::Kind::own_table, identity.value_bytes, 1, own.plan.map.channel_axis};
        if (value_count(evidence.whole[0].part) >= 2 * Table::capacity) choices.push_back(std::move(own));
      } else {
        search(find_partial_table(evidence), false);
        search(find_own_table(evidence), false);
      }
    }
  }
  search(identity, true);

  std::ranges::stable_sort(choices, {}, [&](const PlanChoice& choice) { return rate_of(choice, samples); });
  Proposal proposal;
  proposal.table_is_full = full_table != nullptr && choices[0].plan.map.table.get() == full_table;
  for (PlanChoice& choice : choices) {
    const bool never_refuses = choice.plan.map.kind == ValueMap::Kind::identity;
    proposal.plans.push_back(std::make_shared<Plan>(std::move(choice.plan)));
    if (never_refuses) break;
  }
  return proposal;
}

/// Byte planes through the codec, as general-purpose array compressors have it.
Plans shuffled(DType dtype, Codec codec) {
  const ValueMap map = identity_for(dtype);
  const Chain chain = {Step{codec == Codec::zstd ? Step::Kind::zstd : Step::Kind::snappy}};
  return {std::make_shared<Plan>(Plan{.map = map, .chains = std::vector(map.lane_bytes, chain)})};
}

}  // namespace

std::vector<Sample> trial_samples(const Evidence& evidence) {
  std::vector<Sample> samples(evidence.samples.begin(), evidence.samples.end());
  Sample run = evidence.whole[0];
  run.part.size_bytes = std::min(run.part.size_bytes, 64 * limits::KiB);
  if (run.part.size_bytes > samples.back().part.size_bytes) samples.push_back(run);
  return samples;
}

size_t stored_bytes(const Plans& plans, std::span<const Sample> samples, Codec codec) {
  size_t total = 0;
  Buffer out;
  for (const Sample& sample : samples) {
    out.clear();
    const auto applies = [&](const auto& plan) { return apply_plan(*plan, sample.part, sample.data, out); };
    if (std::ranges::none_of(plans, applies)) {
      const Bytes raw(sample.data, sample.part.size_bytes);
      compress(codec, {&raw, 1}, out);
    }
    total += std::min(out.size(), sample.part.size_bytes);
  }
  return total;
}

Proposal propose_plans(const Evidence& evidence, Codec codec, const ValueMap* table) {
  Proposal best = propose_at({codec, codec == Codec::zstd ? thrifty_weight : usual_weight}, evidence, table);
  const Plans planes = shuffled(evidence.samples[0].part.dtype, codec);
  const auto size_of = [&](const Plans& plans, std::span<const Sample> samples) {
    return static_cast<double>(stored_bytes(plans, samples, codec));
  };
  const auto simplest_size = [&](std::span<const Sample> samples) {
    const bool has_planes = codec != Codec::none && planes[0]->chains.size() > 1;
    return std::min(size_of({}, samples), has_planes ? size_of(planes, samples) : HUGE_VAL);
  };
  // The codec is slow to try, so a clear win on a few samples is enough.
  const std::vector<Sample> samples = trial_samples(evidence);
  std::span<const Sample> few = std::span(samples).last(1);
  while (few.size() < samples.size() && raw_bytes(few) < 32 * limits::KiB)
    few = std::span(samples).last(few.size() + 1);
  if (size_of(best.plans, few) < 0.92 * simplest_size(few)) return best;

  double size = size_of(best.plans, samples);
  const auto take_if_smaller = [&](Proposal other) {
    if (const double other_size = size_of(other.plans, samples); other_size < 0.99 * size) {
      best = std::move(other);
      size = other_size;
    }
  };
  // Speed may cost bytes only for as long as the result stays ahead of the simple ways.
  if (codec != Codec::none && size > 0.97 * simplest_size(samples)) {
    take_if_smaller(propose_at({codec, thrifty_weight}, {samples, evidence.whole}, table));
    take_if_smaller({planes});
  }
  // Filters decode faster than snappy, so they may be a little larger.
  const double plain = size_of({}, samples) * (codec == Codec::snappy ? 1.01 : 1);
  return size < std::min(plain, 0.995 * static_cast<double>(raw_bytes(samples))) ? best : Proposal();
}

}  // namespace tensorstash::filters
