#include <cmath>

#include "codec/filters/pipeline.h"
#include "codec/filters/search.h"

namespace tensorstash::filters {
namespace {

/// Deltas are tried along this many of the last axes.
constexpr size_t axes_max = 5;

/// The entropy of a spread of the bytes, in bytes for all of them.
double entropy_bytes(Bytes bytes, size_t looked_at) {
  const size_t step = (bytes.size() / looked_at) | 1;
  std::array<Histogram, 2> halves{};
  size_t counted = 0;
  for (size_t i = 0; i < bytes.size(); i += step) ++halves[counted++ % 2][bytes[i]];
  const auto total = static_cast<float>(counted);
  float bits = total * std::log2(total);
  for (size_t value = 0; value < 256; ++value) {
    const auto count = static_cast<float>(halves[0][value] + halves[1][value]);
    if (count > 0) bits += 0.72F - count * std::log2(count);  // The constant makes up for a sample's bias.
  }
  return bits / total / 8 * static_cast<double>(bytes.size());
}

/// The samples' lanes under one map, back to back, and trials on them.
class LaneSearch {
 public:
  LaneSearch(const ValueMap& map, std::span<const Sample> samples, const Priorities& priorities)
      : speed_weight_(priorities.speed_weight),
        codec_(priorities.codec),
        lane_kernels_(kernels_.lanes(map.lane_bytes)),
        lane_bytes_(map.lane_bytes) {
    size_t most = 0;
    for (const Sample& sample : samples) most += value_count(sample.part);
    pitch_ = padded(most);
    memory_.reserve(4 * lane_bytes_ * pitch_);
    Buffer side;
    for (const Sample& sample : samples) {
      uint8_t* to = region(0) + count_ * lane_bytes_;
      const uint8_t* lanes = map_values(kernels_, map, sample.part, sample.data, to, side);
      choice_.taken.push_back(lanes != nullptr);
      if (lanes == nullptr) continue;
      parts_.push_back(sample.part);
      count_ += value_count(sample.part);
      if (lanes != to) std::memcpy(to, lanes, sample.part.size_bytes);
    }
    choice_.plan.map = map;
    choice_.cost = static_cast<double>(side.size());
  }

  size_t parts_taken() const { return parts_.size(); }

  PlanChoice run(const Prediction* hint) && {
    const DTypeClass type_class = traits_of(parts_[0].dtype).type_class;
    const bool floats = type_class >= DTypeClass::floating && choice_.plan.map.kind == ValueMap::Kind::identity;
    Trial best = estimate({});
    consider({.fold = floats ? Fold::rotate : Fold::zigzag}, best);
    if (hint != nullptr) {
      consider(*hint, best);
    } else {
      const Trial unpredicted = best;
      best = add_deltas(unpredicted);
      if (parts_[0].shape.size() > 1 && interleaved_channels(parts_[0]) > 1) {
        const Trial planar = add_deltas(estimate({.planar = true, .fold = unpredicted.prediction.fold}));
        if (planar.cost < best.cost) best = planar;
      }
      // Rising values have no sign to fold.
      Trial unfolded = estimate({best.prediction.planar, best.prediction.deltas, Fold::none});
      if (unfolded.cost <= best.cost && unfolded.planes < best.planes) best = std::move(unfolded);
    }
    const double side_cost = choice_.cost;
    const Prices prices = prices_at(best.size);
    choose_chains(best.prediction, prices);
    if (codec_ != Codec::none && lane_bytes_ > 1 && choice_.plan.map.kind != ValueMap::Kind::identity) {
      const std::optional<double> cost =
          codec_cost(streams_in(region(0), lane_bytes_), prices, choice_.cost - side_cost);
      if (cost && side_cost + *cost < choice_.cost) {
        choice_.plan = {.map = choice_.plan.map, .lane_codec = codec_};
        choice_.cost = side_cost + *cost;
      }
    }
    return std::move(choice_);
  }

 private:
  struct Trial {
    Prediction prediction;
    double size;
    /// With the price of undoing the prediction.
    double cost;
    /// The bit planes that groups keep. Unlike entropy, this tells whether a fold makes values small.
    size_t planes;
  };

  /// The prices if the lanes take `size` bytes. A read also spends time on each record, and on moving its bytes.
  Prices prices_at(double size) const {
    const auto parts = static_cast<double>(parts_.size());
    const auto raw = static_cast<double>(count_ * choice_.plan.map.value_bytes);
    return {codec_, speed_weight_ * (size + 16 * parts + raw / 200) / (size / 16 + 60 * parts + raw / 16)};
  }

  double price_of(const Prediction& prediction, const Prices& prices) const {
    // Wider lanes are folded as their planes are joined, at no cost.
    const bool folds = lane_bytes_ == 1 && prediction.fold != Fold::none;
    double passes = (prediction.planar ? 2 : 0) + (folds ? 0.5 : 0);
    for (const size_t axes : prediction.deltas) passes += span_of(parts_[0], axes) * lane_bytes_ < 64 ? 2.5 : 1;
    return passes * prices.pass(static_cast<double>(count_ * lane_bytes_), static_cast<double>(parts_.size()));
  }

  uint8_t* region(size_t index) { return memory_.data() + index * lane_bytes_ * pitch_; }
  Bytes plane(size_t k) { return {region(3) + k * pitch_, count_}; }

  /// Each part's share of what lies at `start`.
  std::vector<Bytes> streams_in(const uint8_t* start, size_t bytes_per_value) const {
    std::vector<Bytes> streams;
    streams.reserve(parts_.size());
    ByteReader in({start, count_ * bytes_per_value});
    for (const Part& part : parts_) streams.push_back(in.take(value_count(part) * bytes_per_value));
    return streams;
  }

  /// Fills the byte planes.
  void split(const Prediction& prediction) {
    size_t done = 0;
    for (const Part& part : parts_) {
      const uint8_t* lanes = region(0) + done * lane_bytes_;
      lanes = predict(lane_kernels_, prediction, part, lanes, {region(1), region(2)});
      lane_kernels_.split(prediction.fold, lanes, value_count(part), region(3) + done, pitch_);
      done += value_count(part);
    }
  }

  /// A quick stand-in for the cost of the best chains: for each plane, the better of tiers and groups.
  Trial estimate(const Prediction& prediction) {
    split(prediction);
    double size = 0;
    size_t planes = 0;
    const auto count = static_cast<double>(count_);
    for (size_t k = 0; k < lane_bytes_; ++k) {
      uint8_t* widths = region(1);
      const GroupSizes sizes = kernels_.pack_groups(plane(k).data(), count_, widths, widths + pitch_ / 2, region(2));
      if (sizes.tops == 0) continue;
      planes += sizes.lower + sizes.tops;
      const double grouped = static_cast<double>(sizes.lower) + 0.85 * static_cast<double>(sizes.tops) +
                             entropy_bytes({widths, (count_ + 7) / 8}, 512);
      const double tiered = 1.03 * entropy_bytes(plane(k), 2048);
      size += std::min({count, grouped, codec_ == Codec::zstd ? tiered : std::max(tiered, count / 8)});
    }
    return {prediction, size, size + price_of(prediction, prices_at(size)), planes};
  }

  void consider(const Prediction& prediction, Trial& best) {
    if (Trial trial = estimate(prediction); trial.cost < best.cost) best = std::move(trial);
  }

  /// Adds the delta that gains most, for as long as one does.
  Trial add_deltas(Trial best) {
    const Part& part = parts_[0];
    const size_t planes = best.prediction.planar ? interleaved_channels(part) : 1;
    for (size_t passes = 0; passes < Prediction::deltas_max && best.prediction.deltas.size() == passes; ++passes) {
      Prediction longer = best.prediction;
      longer.fold = Fold::zigzag;
      longer.deltas.push_back(0);
      for (uint8_t axes = 0; axes < std::min(part.shape.size(), axes_max); ++axes) {
        if (extent_of(part, axes + 1) == 1 || delta_stride(part, axes, planes) >= value_count(part)) continue;
        longer.deltas.back() = axes;
        consider(longer, best);
      }
    }
    return best;
  }

  void choose_chains(const Prediction& prediction, const Prices& prices) {
    choice_.plan.prediction = prediction;
    choice_.cost += price_of(prediction, prices);
    split(prediction);
    for (size_t k = 0; k < lane_bytes_; ++k) {
      ChainChoice found = search_chain(streams_in(plane(k).data(), 1), prices);
      choice_.plan.chains.push_back(std::move(found.chain));
      choice_.cost += found.cost + (lane_bytes_ > 1 ? prices.pass(static_cast<double>(count_), 0) : 0);
    }
  }

  const Kernels& kernels_ = kernels();
  double speed_weight_;
  Codec codec_;
  const LaneKernels& lane_kernels_;
  size_t lane_bytes_;
  size_t pitch_ = 0;
  size_t count_ = 0;
  std::vector<Part> parts_;
  /// Four regions: the lanes, two to work in, and the byte planes.
  Buffer memory_;
  PlanChoice choice_;
};

}  // namespace

std::optional<PlanChoice> search_plan(const ValueMap& map, std::span<const Sample> samples,
                                      const Priorities& priorities, const Prediction* hint) {
  LaneSearch search(map, samples, priorities);
  if (2 * search.parts_taken() < samples.size()) return std::nullopt;
  return std::move(search).run(hint);
}

}  // namespace tensorstash::filters
