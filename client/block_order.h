#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "client/order.h"

/// The block shuffle, which is the same on every machine and in every release.
///
/// The stored order is cut into blocks, and the blocks are permuted. Each rank has a lane of that sequence, and goes
/// through it a window at a time, shuffled within the window. When the world or the batch size changes, what is left
/// of the lanes is cut into new ones.
namespace tensorstash {

/// A part of an epoch that was read with one world size, batch size and rule for the last step.
struct Phase {
  uint64_t world_size = 1;
  uint64_t batch_size = 1;
  Last last = Last::short_batch;
  /// The epoch's position after it. It began where the one before it ended.
  uint64_t end = 0;

  bool operator==(const Phase&) const = default;
};

/// Counted in elements.
struct BlockSizes {
  /// For elements that take `stored_bytes` each, and a window of `window_bytes` or else the default.
  /// Throws InvalidArgument for a window under 1 MiB.
  static BlockSizes choose(uint64_t length, uint64_t stored_bytes, std::optional<uint64_t> window_bytes);

  uint64_t block = 1;
  /// Between these two, a window is a sixteenth of a rank's share.
  uint64_t window_min = 1;
  uint64_t window_max = 1;
};

/// The stored positions with their blocks permuted. Blocks start elsewhere in each epoch, and the short one is last.
struct Blocks {
  static Blocks of(uint64_t length, uint64_t block, uint64_t seed, uint64_t epoch);

  /// Appends the positions that stand at the `count` places from `first` on.
  void append(uint64_t first, uint64_t count, std::vector<uint64_t>& out) const;

  uint64_t length;
  uint64_t block;
  uint64_t key;
};

/// One rank's lane. Making it takes time and memory in proportion to the phases' world sizes.
class Lane {
 public:
  /// `phases` have been read, but the last, whose lane this is, may still be under way. Throws InvalidArgument if an
  /// epoch of this length cannot have had them.
  Lane(uint64_t length, const BlockSizes& sizes, uint64_t seed, uint64_t epoch, std::span<const Phase> phases,
       uint64_t rank);
  ~Lane();

  /// The places [first, end) of the lane. The n-th of them has the element at `positions_in(window)[order[n]]`.
  struct Window {
    uint64_t first = 0;
    uint64_t end = 0;
    Permutation order;
  };

  uint64_t size() const;
  /// Among how many stored elements two windows lie, at most.
  uint64_t footprint_max() const;
  /// How many places the rank had come by the end of the last phase.
  uint64_t given() const;
  /// `place` is less than the size.
  Window window_at(uint64_t place) const;
  /// Where its elements are in the stored order. They come block by block, and rise within a block.
  std::vector<uint64_t> positions_in(const Window& window) const;

 private:
  struct State;
  std::unique_ptr<const State> state_;
};

}  // namespace tensorstash
