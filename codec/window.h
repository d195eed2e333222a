#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "codec/tensor.h"

namespace tensorstash {

/// Part of one axis, by Python's rules: negative numbers count from the end, and bounds are clamped.
struct Slice {
  int32_t axis = 0;
  std::optional<int64_t> start;
  std::optional<int64_t> stop;
  int64_t step = 1;
};

/// Says where some of a row-major array's values go in another array, so that it can be copied chunk by chunk.
class Window {
 public:
  /// Whether the slices have steps, and name different axes of an array of this rank.
  static bool fits(std::span<const Slice> slices, size_t rank);

  /// Takes `slices`, which must fit, of the source. They go to the first corner of an array of `target_shape`, which
  /// is by default just large enough.
  Window(Shape source_shape, uint64_t item_bytes, std::span<const Slice> slices, Shape target_shape = {});

  /// Of what is taken.
  Shape shape() const { return shape_; }
  /// Whether it takes anything from these bytes of the source.
  bool touches(uint64_t offset, uint64_t size) const;
  /// Copies what it takes from `part`, which lies `offset` bytes into the source.
  void copy(uint64_t offset, Bytes part, uint8_t* target) const;
  /// Calls `visit(offset, size)` for the bytes of the target that it writes; in order, unless a step is negative.
  void for_each_target(const std::function<void(uint64_t, uint64_t)>& visit) const;

 private:
  /// In bytes. The source is always walked forwards.
  struct Axis {
    uint64_t count = 0;
    uint64_t first = 0;
    uint64_t pitch = 0;
    uint64_t item = 0;
    int64_t target_pitch = 0;
  };

  /// Calls `visit(source offset, size, target offset)` within [low, high) until it returns true, and says if it did.
  template <typename Visit>
  bool walk(size_t axis, uint64_t source, int64_t target, uint64_t low, uint64_t high, const Visit& visit) const;

  std::vector<uint64_t> shape_;
  /// Without the last ones, as far as those make one run of bytes on both sides.
  std::vector<Axis> axes_;
  uint64_t run_offset_ = 0;
  uint64_t run_bytes_;
  int64_t target_start_ = 0;
};

}  // namespace tensorstash
