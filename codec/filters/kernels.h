#pragma once

#include "codec/filters/perfect_hash.h"
#include "codec/filters/stages.h"

namespace tensorstash::filters {

/// The positions, rising, of the values that a map could not express.
struct Patches {
  std::vector<uint32_t> positions;
  size_t most = 0;

  /// Returns false once there are too many.
  bool add(size_t position) {
    positions.push_back(static_cast<uint32_t>(position));
    return positions.size() <= most;
  }
};

struct GroupSizes {
  size_t tops = 0;
  size_t lower = 0;
};

/// The widest vector, so that `join` never looks back at lanes that it is still making.
constexpr size_t joined_stride_bytes_min = 64;

/// Kernels for one lane size. Those that decode write exactly `count` values; the others may overrun by a vector.
struct LaneKernels {
  /// For narrow and scaled maps.
  bool (*narrow)(const ValueMap& map, const uint8_t* values, size_t count, uint8_t* lanes, Patches& patches);
  void (*widen)(const ValueMap& map, const uint8_t* lanes, size_t count, uint8_t* values);
  void (*deinterleave)(size_t channels, const uint8_t* in, size_t count, uint8_t* out);
  void (*interleave)(size_t channels, const uint8_t* in, size_t count, uint8_t* out);
  void (*delta)(size_t stride, const uint8_t* in, size_t count, uint8_t* out);
  /// Adds `count` lanes to the `done` that `out` holds, which are a multiple of 64. Works in place too.
  void (*undelta)(size_t stride, const uint8_t* in, size_t done, size_t count, uint8_t* out);
  /// Folds lanes and writes their byte planes `pitch` apart.
  void (*split)(Fold fold, const uint8_t* lanes, size_t count, uint8_t* planes, size_t pitch);
  /// Undoes `split`, and a delta too unless `stride` is 0. Then that many lanes must stand before `lanes`, and take
  /// `joined_stride_bytes_min` or more.
  void (*join)(Fold fold, const uint8_t* const* planes, size_t stride, size_t count, uint8_t* lanes);
  /// Looks indices up in 256 lanes. Returns how many it did: none where plain code is as fast.
  size_t (*look_up)(const uint8_t* table, const uint8_t* indices, size_t count, uint8_t* lanes);
  /// The reverse, for lanes of 2 or 4 bytes. Stops up to a vector before the end, or before a lane that is not in the
  /// table, and returns how many it did. Null where plain code is as fast.
  size_t (*find)(const PerfectHash& hash, const uint8_t* table, const uint8_t* lanes, size_t count, uint8_t* indices);
};

/// The vector code for one instruction set. All sets give the same bytes.
/// Inputs need `slack_bytes` readable behind them, and the outputs of byte kernels as much to scribble on.
struct Kernels {
  std::array<LaneKernels, 4> by_size;

  void (*translate)(const uint8_t* table, const uint8_t* in, size_t count, uint8_t* out);
  /// The bit width of the largest byte.
  unsigned (*width_of)(const uint8_t* in, size_t count);
  /// How many bytes stand before the final run.
  size_t (*before_run)(const uint8_t* in, size_t count);

  /// Packs `width` bits a value. With `escapes`, all ones stands for a value that goes there; returns their count.
  size_t (*pack_bits)(unsigned width, const uint8_t* in, size_t count, uint8_t* packed, uint8_t* escapes);
  size_t (*count_escapes)(unsigned width, const uint8_t* packed, size_t count);
  /// Returns how many escapes it met. With null `escapes`, all ones is a value like any other.
  size_t (*unpack_bits)(unsigned width, const uint8_t* packed, size_t count, Bytes escapes, uint8_t* out);

  /// Parts values into those of `width` bits and the rest, with a flag for each. Returns the count of the rest.
  size_t (*partition)(unsigned width, const uint8_t* in, size_t count, uint8_t* flags, uint8_t* lows, uint8_t* highs);
  /// Returns how many flags are set.
  size_t (*merge)(unsigned width, const uint8_t* flags, Bytes lows, Bytes highs, size_t count, uint8_t* out);

  /// Gives each group of eight values a width, and that many bit planes of a byte each. The top ones are kept apart.
  GroupSizes (*pack_groups)(const uint8_t* in, size_t count, uint8_t* widths, uint8_t* tops, uint8_t* lower);
  GroupSizes (*measure_groups)(Bytes widths);
  /// Returns what it has read, if `count` is a multiple of 64.
  GroupSizes (*unpack_groups)(const uint8_t* widths, Bytes tops, Bytes lower, size_t count, uint8_t* out);

  /// Copies past the cache. Other threads may look only after `finish_streams`.
  void (*stream)(const uint8_t* in, size_t count, uint8_t* out);
  void (*finish_streams)();

  const LaneKernels& lanes(size_t lane_bytes) const { return by_size[std::countr_zero(lane_bytes)]; }
};

/// The best kernels for this processor.
const Kernels& kernels();

}  // namespace tensorstash::filters
