#pragma once

#include <array>
#include <cstdint>
#include <utility>

namespace tensorstash {

/// A shuffle of [0, length) that needs no table. The same on every machine and in every release.
class Permutation {
 public:
  Permutation(uint64_t length, uint64_t seed, uint64_t epoch);
  uint64_t operator[](uint64_t position) const;

 private:
  uint64_t length_;
  unsigned low_bits_;
  unsigned high_bits_;
  std::array<uint64_t, 8> keys_{};
};

/// What to do with the elements that do not fill a last step.
enum class Last : uint8_t { short_batch, drop };

/// Cuts the positions [start, length) of an epoch's one global order into steps, and each step among the ranks.
class Schedule {
 public:
  /// Throws InvalidArgument for a batch or world of size 0, or a rank outside the world.
  Schedule(uint64_t start, uint64_t length, uint64_t batch_size, uint64_t rank, uint64_t world_size, Last last);

  /// The same on every rank.
  uint64_t steps() const { return steps_; }
  /// How far all ranks together have come after `steps` steps.
  uint64_t position_after(uint64_t steps) const;
  /// The positions [first, second) that this rank takes in one step.
  std::pair<uint64_t, uint64_t> share(uint64_t step) const;
  /// The inverse of `position_after`. Throws InvalidArgument if no step ends there.
  uint64_t steps_until(uint64_t position) const;
  /// How many elements the ranks below `rank` take together in the first `steps` steps.
  uint64_t taken_below(uint64_t rank, uint64_t steps) const;
  uint64_t taken(uint64_t rank, uint64_t steps) const {
    return taken_below(rank + 1, steps) - taken_below(rank, steps);
  }

 private:
  /// Of a step with `count` elements.
  uint64_t part_below(uint64_t rank, uint64_t count) const;

  uint64_t start_;
  uint64_t end_;
  uint64_t rank_;
  uint64_t world_size_;
  uint64_t step_size_ = 0;
  uint64_t steps_ = 0;
  uint64_t last_step_start_ = 0;
};

}  // namespace tensorstash
