#include <cmath>
#include <limits>
#include <unordered_map>

#include "codec/filters/search.h"
#include "codec/filters/table.h"

namespace tensorstash::filters {
namespace {

using enum ValueMap::Kind;

/// Channels are looked for among this many of the last axes.
constexpr size_t axes_max = 4;

DType dtype_of(const Evidence& evidence) { return evidence.samples[0].part.dtype; }

ValueMap map_for(const Evidence& evidence, ValueMap::Kind kind) {
  return {kind, static_cast<uint8_t>(value_bytes(dtype_of(evidence)))};
}

/// About `wanted` values, spread over the samples.
template <typename Value>
std::vector<Value> spread_of(std::span<const Sample> samples, size_t wanted) {
  size_t total = 0;
  for (const Sample& sample : samples) total += value_count(sample.part);
  const size_t step = (total / wanted) | 1;
  std::vector<Value> values;
  size_t i = 0;
  for (const Sample& sample : samples) {
    for (; i < value_count(sample.part); i += step) values.push_back(load<Value>(sample.data + i * sizeof(Value)));
    i -= value_count(sample.part);
  }
  return values;
}

/// The least and the greatest value that is not beyond `bound` either way.
template <typename Value>
std::pair<Value, Value> range_of(const Evidence& evidence, Value bound) {
  Value least = bound;
  Value most = std::is_integral_v<Value> ? std::numeric_limits<Value>::lowest() : -bound;
  for (const auto samples : {evidence.samples, evidence.whole}) {
    for (const Sample& sample : samples) {
      const size_t step = std::is_integral_v<Value> ? 1 : 3;  // Patches take the floats that this misses.
      for (size_t i = 0; i < sample.part.size_bytes; i += step * sizeof(Value)) {
        const auto value = load<Value>(sample.data + i);
        if constexpr (std::is_floating_point_v<Value>) {
          if (!(std::abs(value) <= bound)) continue;
        }
        least = std::min(least, value);
        most = std::max(most, value);
      }
    }
  }
  return {least, most};
}

/// Gives `map` the narrowest lanes, of at most `most_bytes`, that hold the range.
std::optional<ValueMap> with_lanes_for(ValueMap map, int64_t least, int64_t most, size_t most_bytes) {
  const uint64_t spread = static_cast<uint64_t>(most) - static_cast<uint64_t>(least);
  for (map.lane_bytes = 1; map.lane_bytes <= most_bytes; map.lane_bytes *= 2) {
    const int64_t size = int64_t{1} << (8 * map.lane_bytes);
    if (spread >= static_cast<uint64_t>(size)) continue;
    if (least >= 0 && most < size) {
      map.base = 0;
    } else if (least >= -size / 2 && most < size / 2) {
      map.base = -size / 2;
    } else {
      map.base = static_cast<int64_t>(static_cast<uint64_t>(least) - (static_cast<uint64_t>(size) - 1 - spread) / 2);
    }
    return map;
  }
  return std::nullopt;
}

/// The step of the grid that rising magnitudes seem to lie on: their smallest gap, made exact by ever larger ones.
double grid_step(const std::vector<double>& magnitudes) {
  double step = magnitudes[0];
  for (size_t i = 1; i < magnitudes.size(); ++i) step = std::min(step, magnitudes[i] - magnitudes[i - 1]);
  for (const double magnitude : magnitudes) step = magnitude / std::max(std::round(magnitude / step), 1.0);
  return step;
}

/// The largest power of two that divides all the magnitudes.
double binary_step(const std::vector<double>& magnitudes) {
  int least = std::numeric_limits<int>::max();
  for (const double magnitude : magnitudes) {
    const auto bits = std::bit_cast<uint64_t>(magnitude);
    least = std::min(least, static_cast<int>(bits >> 52) - 1075 + std::min(std::countr_zero(bits), 52));
  }
  return std::ldexp(1.0, least);
}

template <typename Float>
std::optional<ValueMap> find_scale(const Evidence& evidence) {
  constexpr double whole_max = sizeof(Float) == 4 ? 0x1p24 : 0x1p30;
  std::vector<double> magnitudes;
  for (const Float value : spread_of<Float>(evidence.samples, 384)) {
    if (std::isnormal(value)) magnitudes.push_back(std::abs(value));
  }
  if (magnitudes.empty()) return std::nullopt;
  std::ranges::sort(magnitudes);
  magnitudes.erase(std::unique(magnitudes.begin(), magnitudes.end()), magnitudes.end());

  const double step = grid_step(magnitudes);
  const double divisor = std::max(std::round(1 / step), 1.0);
  std::vector<std::pair<ValueMap::Kind, double>> guesses = {
      {multiplied, binary_step(magnitudes)}, {multiplied, 1 / divisor}, {divided, divisor}, {multiplied, step}};
  for (const double decimal : {1e1, 1e2, 1e3, 1e4, 1e5, 1e6}) guesses.emplace_back(divided, decimal);

  std::optional<ValueMap> best;
  double best_unit = 0;
  for (const auto& [kind, guess] : guesses) {
    if (!is_valid_factor(guess)) continue;
    const auto factor = static_cast<Float>(guess);
    const double unit = kind == divided ? 1 / static_cast<double>(factor) : factor;
    size_t wrong = 0;
    for (size_t i = 0; i < magnitudes.size() && wrong <= magnitudes.size() / 64; ++i) {
      const double whole = std::round(magnitudes[i] / unit);
      const auto exact = static_cast<Float>(std::min(whole, whole_max));
      if ((kind == divided ? exact / factor : exact * factor) != magnitudes[i]) ++wrong;
    }
    if (wrong > magnitudes.size() / 64 || unit <= 1.5 * best_unit) continue;
    best = map_for(evidence, kind);
    best->factor = factor;
    best_unit = unit;
  }
  if (!best) return std::nullopt;
  const auto [least, most] = range_of(evidence, static_cast<Float>(whole_max * best_unit));
  return with_lanes_for(*best, std::llround(least / best_unit), std::llround(most / best_unit), 4);
}

/// Adds the values of all samples to `table`, if they fit.
bool learn_all(Table& table, size_t axis, const Evidence& evidence) {
  TableIndex index(table);
  const auto learn = [&](const Sample& sample) { return index.learn(table, sample.part, axis, sample.data); };
  return std::ranges::all_of(evidence.samples, learn) && std::ranges::all_of(evidence.whole, learn);
}

struct TableChoice {
  Table table;
  uint8_t axis = 0;
};

/// A table of all the values. It has channels only if that makes each much smaller.
std::optional<TableChoice> best_table(const Evidence& evidence) {
  const Part& part = evidence.samples.back().part;
  std::optional<TableChoice> best;
  for (uint8_t axis = 0; axis <= std::min(part.shape.size(), axes_max); ++axis) {
    const size_t channels = extent_of(part, axis);
    if (axis > 0 && (channels == 1 || channels > Table::channels_max || value_count(part) < 64 * channels)) continue;
    Table table(value_bytes(part.dtype), channels);
    if (!learn_all(table, axis, evidence)) continue;
    if (!best || 2 * table.total_size() < 3 * best->table.total_size()) best = {std::move(table), axis};
  }
  return best;
}

ValueMap table_map(const Evidence& evidence, TableChoice choice) {
  ValueMap map = map_for(evidence, table);
  choice.table.sort(dtype_of(evidence));
  map.channel_axis = choice.axis;
  map.table = std::make_shared<SharedTable>(std::move(choice.table));
  return map;
}

}  // namespace

std::optional<ValueMap> find_integer_map(const Evidence& evidence) {
  const DType dtype = dtype_of(evidence);
  const size_t size = value_bytes(dtype);
  if (traits_of(dtype).type_class >= DTypeClass::floating) {
    return size == 4 ? find_scale<float>(evidence) : size == 8 ? find_scale<double>(evidence) : std::nullopt;
  }
  if (size == 1) return std::nullopt;
  // Lanes wrap around, so the signed range serves unsigned values too.
  return with_unsigned(size, [&]<typename Value>(Value) {
    const auto [least, most] = range_of(evidence, std::numeric_limits<std::make_signed_t<Value>>::max());
    return with_lanes_for(map_for(evidence, narrow), least, most, size / 2);
  });
}

std::optional<ValueMap> find_full_table(const Evidence& evidence, const ValueMap* previous) {
  if (previous != nullptr) {
    TableChoice kept{previous->table->table(), previous->channel_axis};
    if (learn_all(kept.table, kept.axis, evidence)) return table_map(evidence, std::move(kept));
  }
  std::optional<TableChoice> choice = best_table(evidence);
  return choice ? std::optional(table_map(evidence, std::move(*choice))) : std::nullopt;
}

std::optional<ValueMap> find_partial_table(const Evidence& evidence) {
  const size_t size = value_bytes(dtype_of(evidence));
  const std::vector<uint64_t> values = with_unsigned(size, [&]<typename Value>(Value) {
    const std::vector<Value> spread = spread_of<Value>(evidence.samples, 4096);
    return std::vector<uint64_t>(spread.begin(), spread.end());
  });
  std::unordered_map<uint64_t, size_t> counts;
  for (const uint64_t value : values) {
    ++counts[value];
    if (counts.size() > 2 * Table::capacity) return std::nullopt;
  }
  std::vector<std::pair<size_t, uint64_t>> common;
  for (const auto& [value, count] : counts) {
    if (count > 1) common.emplace_back(count, value);
  }
  std::ranges::sort(common, std::greater());
  common.resize(std::min(common.size(), Table::capacity));
  TableChoice choice{Table(size, 1)};
  size_t covered = 0;
  for (const auto& [count, value] : common) {
    choice.table.add(0, value);
    covered += count;
  }
  if (covered < values.size() - values.size() / 8) return std::nullopt;
  return table_map(evidence, std::move(choice));
}

std::optional<ValueMap> find_own_table(const Evidence& evidence) {
  const std::span<const Sample> one = evidence.whole.first(1);
  if (value_count(one[0].part) < 2 * Table::capacity) return std::nullopt;
  const std::optional<TableChoice> choice = best_table({one, {}});
  if (!choice) return std::nullopt;
  ValueMap map = map_for(evidence, own_table);
  map.channel_axis = choice->axis;
  return map;
}

}  // namespace tensorstash::filters
