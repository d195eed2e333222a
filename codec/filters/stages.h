#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <vector>

#include "codec/compressor.h"
#include "codec/filters/plan.h"

/// What a plan is made of. docs/filters.md gives the bytes; every enum's numbers are part of the file format.
namespace tensorstash::filters {

class SharedTable;

/// Turns values into unsigned lanes. It is the only stage that can refuse a part.
struct ValueMap {
  enum class Kind : uint8_t {
    identity,
    narrow,      ///< Integers from `base` up, cut to their low bytes.
    divided,     ///< Floats that are such an integer / `factor`.
    multiplied,  ///< Floats that are such an integer * `factor`.
    table,       ///< Indices into `table`.
    own_table,   ///< Indices into a table that the part carries.
  };

  Kind kind = Kind::identity;
  uint8_t value_bytes = 1;
  uint8_t lane_bytes = 1;
  /// For tables: the axis whose index picks one, where 1 is the last. 0 means one table for all values.
  uint8_t channel_axis = 0;
  int64_t base = 0;
  double factor = 1;
  std::shared_ptr<const SharedTable> table;

  bool is_scaled() const { return kind == Kind::divided || kind == Kind::multiplied; }
  /// Whether a part lists the few values that the map cannot express.
  bool has_patches() const { return is_scaled() || kind == Kind::table; }
  /// How many of `count` values may be patches. A part with many that a table lacks is better off with its own.
  size_t patches_max(size_t count) const {
    return has_patches() ? count / (kind == Kind::table ? 64 : 8) + std::min<size_t>(count / 2, 32) : 0;
  }
};

/// Within these bounds no scaled value is denormal, so flush-to-zero changes nothing.
constexpr bool is_valid_factor(double factor) { return factor >= 0x1p-60 && factor <= 0x1p60; }

/// Moves a lane's sign to its lowest bit.
enum class Fold : uint8_t { none, zigzag, rotate };

/// Makes lanes small by taking their neighbours from them.
struct Prediction {
  static constexpr size_t deltas_max = 3;

  /// Whether a last axis of two to four is moved to the front first.
  bool planar = false;
  /// One pass of differences each, along the axis that has this many axes after it.
  std::vector<uint8_t> deltas;
  Fold fold = Fold::none;
};

/// Codes a stream of bytes. All kinds before `raw` hand a stream on to the next step; the others end the chain.
struct Step {
  enum class Kind : uint8_t {
    rank,    ///< Renames bytes, the commonest first.
    delta,   ///< Takes from each byte the one before.
    tier,    ///< `width` bits a value; what does not fit is handed on.
    bucket,  ///< A flag a value, and `width` bits for each that fits; the others are handed on.
    groups,  ///< Eight values at the width of their largest; the widths are handed on.
    trim,    ///< Cuts off the final run.
    raw,
    bits,  ///< All values at the width of the largest.
    snappy,
    zstd,
  };

  Kind kind = Kind::raw;
  uint8_t width = 0;
  /// For `rank`: all 256 bytes by rank, and its inverse.
  std::vector<uint8_t> symbols;
  std::vector<uint8_t> ranks;
  /// Codes a one-bit tier's bytes, or the top bit plane of each group. Empty if they are raw, as within a side chain.
  std::vector<Step> side;

  /// A rank step that puts `leading`, which are distinct, first and the other bytes in their own order.
  static Step ranking(Bytes leading);
  bool has_width() const { return kind == Kind::tier || kind == Kind::bucket; }
  bool has_side() const { return (kind == Kind::tier && width == 1) || kind == Kind::groups; }
  bool is_last() const { return kind >= Kind::raw; }
  Codec codec() const { return kind == Kind::snappy ? Codec::snappy : Codec::zstd; }
};

using Chain = std::vector<Step>;
constexpr size_t steps_max = 16;
constexpr size_t lane_bytes_max = 8;

}  // namespace tensorstash::filters

namespace tensorstash {

struct Plan {
  filters::ValueMap map;
  filters::Prediction prediction;
  /// If set, the lanes go through this codec whole, which keeps repeated sequences together. There is no prediction.
  Codec lane_codec = Codec::none;
  /// Otherwise one for each byte of a lane, the lowest first.
  std::vector<filters::Chain> chains;
};

}  // namespace tensorstash
