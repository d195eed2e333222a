#pragma once

#include "codec/filters/chain_reader.h"

namespace tensorstash::filters {

/// Reads a part's lanes and undoes their prediction, a tile at a time. All passes over a tile find it in the nearest
/// cache, and their work hides the wait for the next tile's stored bytes.
class LaneReader {
 public:
  /// Takes the lanes' bytes from `in`. They go to `target` if it is given, which a plan with a lane codec does not
  /// allow. `tile_lanes` is a multiple of 64.
  LaneReader(const Kernels& kernels, const Plan& plan, const Part& part, ByteReader& in, uint8_t* target,
             size_t tile_lanes, Buffer& scratch)
      : kernels_(kernels),
        prediction_(plan.prediction),
        target_(target),
        count_(value_count(part)),
        lane_bytes_(plan.map.lane_bytes),
        channels_(planes_of(prediction_, part)),
        tile_lanes_(std::min(tile_lanes, count_)) {
    const size_t tiles_bytes = 2 * lane_bytes_ * padded(tile_lanes_);
    const size_t wholes_bytes = (Prediction::deltas_max + 1) * padded(count_ * lane_bytes_);
    scratch.reserve(tiles_bytes + wholes_bytes + lane_bytes_ * (padded(count_) + step_scratch_bytes(count_)) +
                    chain_scratch_bytes(count_));
    tiles_ = scratch.data();
    wholes_ = tiles_ + tiles_bytes;
    if (plan.lane_codec != Codec::none) {
      ready_ = take_compressed(plan.lane_codec, in, {wholes_, count_ * lane_bytes_});
      return;
    }
    for (size_t i = 0; i < prediction_.deltas.size(); ++i) {
      strides_[i] = delta_stride(part, prediction_.deltas[i], channels_);
      if (strides_[i] > strides_[0]) std::swap(strides_[i], strides_[0]);
    }
    uint8_t* free = wholes_ + wholes_bytes;
    for (size_t k = 0; k < lane_bytes_; ++k) {
      free = planes_[k].open(kernels, plan.chains[k].data(), count_, in, free, free + padded(count_));
    }
    if (channels_ > 1) interleave();
  }

  /// Returns where the tile that starts at lane `first` lies. Tiles must be asked for in order.
  const uint8_t* tile_at(size_t first) {
    return ready_ != nullptr ? ready_ + first * lane_bytes_ : undo_prediction(first, target_);
  }

 private:
  uint8_t* whole(size_t number) const { return wholes_ + number * padded(count_ * lane_bytes_); }

  /// The first tile needs the start of each channel, so all are read at once.
  void interleave() {
    uint8_t* const planar = whole(Prediction::deltas_max);
    for (size_t first = 0; first < count_; first += tile_lanes_) undo_prediction(first, planar);
    uint8_t* const lanes = target_ != nullptr ? target_ : whole(0);
    kernels_.lanes(lane_bytes_).interleave(channels_, planar, count_, lanes);
    ready_ = lanes;
  }

  /// Writes the tile to its place in `all`, if that is given.
  const uint8_t* undo_prediction(size_t first, uint8_t* all) {
    const size_t count = std::min(tile_lanes_, count_ - first);
    const size_t pitch = padded(tile_lanes_);
    std::array<const uint8_t*, lane_bytes_max> planes;
    for (size_t k = 0; k < lane_bytes_; ++k) planes[k] = planes_[k].next(kernels_, count, tiles_ + k * pitch);

    const LaneKernels& kernels = kernels_.lanes(lane_bytes_);
    const size_t deltas = prediction_.deltas.size();
    const size_t offset = first * lane_bytes_;
    const uint8_t* lanes = planes[0];
    const auto sums_of = [&](size_t delta) { return delta + 1 == deltas && all != nullptr ? all : whole(delta); };
    const auto join = [&](size_t stride, uint8_t* to) {
      kernels.join(prediction_.fold, planes.data(), stride, count, to);
      lanes = to;
    };
    size_t delta = 0;
    if (strides_[0] * lane_bytes_ >= joined_stride_bytes_min && strides_[0] <= first) {
      join(strides_[0], sums_of(delta++) + offset);
    } else if (deltas == 0 && all != nullptr) {
      join(0, all + offset);
    } else if (lane_bytes_ > 1 || prediction_.fold != Fold::none) {
      join(0, tiles_ + lane_bytes_ * pitch);
    }
    for (; delta < deltas; ++delta) {
      kernels.undelta(strides_[delta], lanes, first, count, sums_of(delta));
      lanes = sums_of(delta) + offset;
    }
    return lanes;
  }

  const Kernels& kernels_;
  const Prediction& prediction_;
  uint8_t* const target_;
  const size_t count_;
  const size_t lane_bytes_;
  const size_t channels_;
  const size_t tile_lanes_;
  /// The deltas' strides, the longest first. Deltas may be undone in any order.
  std::array<size_t, Prediction::deltas_max> strides_{};
  /// A tile of each byte plane, then one of lanes.
  uint8_t* tiles_;
  /// Room for all lanes, several times over. Each delta keeps its results, since it looks back at them.
  uint8_t* wholes_;
  /// All the lanes, if they could not be read by tiles.
  const uint8_t* ready_ = nullptr;
  std::array<ChainReader, lane_bytes_max> planes_;
};

}  // namespace tensorstash::filters
