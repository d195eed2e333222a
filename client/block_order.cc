#include "client/block_order.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "codec/checksum.h"
#include "codec/fail.h"
#include "codec/limits.h"

// Every number and every rounding in this file is part of the order.
namespace tensorstash {
namespace {

using limits::KiB;
using limits::MiB;

constexpr uint64_t window_bytes_min = MiB;
constexpr uint64_t default_window_bytes_min = 16 * MiB;
constexpr uint64_t default_window_bytes_max = 512 * MiB;
/// A change of world size wastes up to two windows of a rank's downloads.
constexpr uint64_t windows_in_a_share = 16;
/// Bounds a window's table, and the time that it takes to make.
constexpr uint64_t window_elements_max = uint64_t{1} << 21;
constexpr uint64_t world_size_max = uint64_t{1} << 20;

uint64_t derive(uint64_t key, uint64_t part) { return scramble(scramble(key + 0x9e37'79b9'7f4a'7c15) + part); }
uint64_t key_of(uint64_t seed, uint64_t epoch) { return derive(derive(0, seed), epoch); }

/// `value` × `numerator` / `denominator`, rounded down.
uint64_t scale(uint64_t value, uint64_t numerator, uint64_t denominator) {
  return static_cast<uint64_t>(__uint128_t{value} * numerator / std::max<uint64_t>(denominator, 1));
}

/// A shuffle of [0, count) in which any run of positions is spread evenly over the range, so that a window of a
/// sorted dataset has every class in proportion. Of each two positions, one goes to either half, and so on within it.
uint64_t spread(uint64_t position, uint64_t count, uint64_t key) {
  uint64_t first = 0;
  while (count > 1) {
    const bool odd_one_goes_high = (derive(key, 2) & 1) != 0;
    const uint64_t pair = position / 2;
    const bool high = pair == count / 2 ? odd_one_goes_high : ((derive(key, 3 + pair) ^ position) & 1) != 0;
    const uint64_t low_count = (count + (odd_one_goes_high ? 0 : 1)) / 2;
    first += high ? low_count : 0;
    count = high ? count - low_count : low_count;
    position = pair;
    key = derive(key, high ? 1 : 0);
  }
  return first;
}

struct Rest;

/// Consecutive elements of a Rest, or without one of the Blocks.
struct Piece {
  std::shared_ptr<const Rest> rest;
  uint64_t first = 0;
  uint64_t count = 0;

  /// Among how many stored elements they lie, all of which have to be downloaded.
  uint64_t footprint() const;
};
using Pieces = std::vector<Piece>;

/// What was not yet given of a window when its phase ended, in the order of the window's pieces.
struct Rest {
  Pieces window;
  Permutation order;
  uint64_t given;
  uint64_t count;
  uint64_t footprint;
};

uint64_t Piece::footprint() const { return rest ? scale(count, rest->footprint, rest->count) : count; }

template <typename Measure>
uint64_t total(const Pieces& pieces, Measure measure) {
  uint64_t sum = 0;
  for (const Piece& piece : pieces) sum += std::invoke(measure, piece);
  return sum;
}

/// Deals out the elements of some pieces from the front.
class Cutter {
 public:
  explicit Cutter(std::span<const Piece> pieces) : pieces_(pieces) {}

  /// Appends to `out` those before the `end`-th that it has not given yet.
  Pieces until(uint64_t end, Pieces out = {}) {
    while (given_ < end) {
      const Piece& piece = pieces_.front();
      const uint64_t some = std::min(end - given_, piece.count - used_);
      out.push_back({piece.rest, piece.first + used_, some});
      given_ += some;
      used_ = (used_ + some) % piece.count;
      if (used_ == 0) pieces_ = pieces_.subspan(1);
    }
    return out;
  }

 private:
  std::span<const Piece> pieces_;
  uint64_t used_ = 0;
  uint64_t given_ = 0;
};

Pieces slice(const Pieces& pieces, uint64_t first, uint64_t end) {
  Cutter cutter(pieces);
  cutter.until(first);
  return cutter.until(end);
}

void append_positions(const Blocks& blocks, const Piece& piece, std::vector<uint64_t>& out) {
  if (!piece.rest) return blocks.append(piece.first, piece.count, out);
  const Rest& rest = *piece.rest;
  std::vector<bool> left(rest.given + rest.count);
  for (uint64_t i = rest.given; i < left.size(); ++i) left[rest.order[i]] = true;
  const auto after = [&](uint64_t place, uint64_t count) {
    for (; count > 0; ++place) count -= left[place] ? 1 : 0;
    return place;
  };
  const uint64_t first = after(0, piece.first + 1) - 1;
  size_t kept = out.size();
  const size_t start = kept;
  for (const Piece& part : slice(rest.window, first, after(first, piece.count))) append_positions(blocks, part, out);
  for (size_t i = start; i < out.size(); ++i) {
    if (left[first + i - start]) out[kept++] = out[i];
  }
  out.resize(kept);
}

/// The elements that an epoch has yet to give. Those left in broken windows cost more to download, so they stand apart.
struct Remainder {
  Pieces sparse;
  Pieces dense;

  void add(const Pieces& pieces) {
    for (const Piece& piece : pieces) (piece.rest ? sparse : dense).push_back(piece);
  }
};

/// Cuts a remainder into lanes, each with the same proportion of sparse elements.
class LaneCutter {
 public:
  explicit LaneCutter(const Remainder& remainder)
      : sparse_(remainder.sparse),
        dense_(remainder.dense),
        sparse_count_(total(remainder.sparse, &Piece::count)),
        count_(sparse_count_ + total(remainder.dense, &Piece::count)) {}

  Pieces until(uint64_t end) {
    const uint64_t sparse_end = scale(end, sparse_count_, count_);
    return dense_.until(end - sparse_end, sparse_.until(sparse_end));
  }

 private:
  Cutter sparse_;
  Cutter dense_;
  uint64_t sparse_count_;
  uint64_t count_;
};

/// A lane, in windows of equal footprint.
struct Windows {
  Pieces pieces;
  uint64_t footprint_max;
  uint64_t key;
  uint64_t size = total(pieces, &Piece::count);
  uint64_t footprint = total(pieces, &Piece::footprint);
  uint64_t count = (footprint + footprint_max - 1) / footprint_max;

  uint64_t start_of(uint64_t number) const {
    uint64_t ahead = scale(number, footprint, count);
    uint64_t place = 0;
    for (const Piece& piece : pieces) {
      if (ahead < piece.footprint()) return place + scale(ahead, piece.count, piece.footprint());
      ahead -= piece.footprint();
      place += piece.count;
    }
    return place;
  }

  Lane::Window at(uint64_t place) const {
    uint64_t number = 0;
    for (uint64_t end = count; end - number > 1;) {
      const uint64_t middle = std::midpoint(number, end);
      (start_of(middle) <= place ? number : end) = middle;
    }
    const uint64_t first = start_of(number);
    const uint64_t end = start_of(number + 1);
    return {first, end, Permutation(end - first, key, number)};
  }

  void leave_after(uint64_t given, Remainder& out) const {
    if (given == size) return;
    const Lane::Window window = at(given);
    if (given == window.first) return out.add(slice(pieces, given, size));
    const Pieces broken = slice(pieces, window.first, window.end);
    const Rest rest{broken, window.order, given - window.first, window.end - given, total(broken, &Piece::footprint)};
    out.sparse.push_back({std::make_shared<const Rest>(rest), 0, rest.count});
    out.add(slice(pieces, window.end, size));
  }
};

}  // namespace

Blocks Blocks::of(uint64_t length, uint64_t block, uint64_t seed, uint64_t epoch) {
  return {length, block, derive(key_of(seed, epoch), 0)};
}

void Blocks::append(uint64_t first, uint64_t count, std::vector<uint64_t>& out) const {
  const uint64_t whole = length / block;
  while (count > 0) {
    const uint64_t number = first / block < whole ? spread(first / block, whole, key) : whole;
    const uint64_t start = (key % length + number * block + first % block) % length;
    const uint64_t some = std::min({count, block - first % block, length - start});
    out.resize(out.size() + some);
    std::iota(out.end() - static_cast<ptrdiff_t>(some), out.end(), start);
    first += some;
    count -= some;
  }
}

BlockSizes BlockSizes::choose(uint64_t length, uint64_t stored_bytes, std::optional<uint64_t> window_bytes) {
  if (window_bytes && *window_bytes < window_bytes_min) {
    fail(Code::invalid_argument, "the window is counted in bytes, and must be at least {}, not {}", window_bytes_min,
         *window_bytes);
  }
  const auto elements_in = [&](uint64_t bytes) {
    return std::clamp<uint64_t>(bytes / stored_bytes, 1, window_elements_max);
  };
  const uint64_t window_max = elements_in(window_bytes.value_or(default_window_bytes_max));
  const uint64_t window_min = elements_in(window_bytes.value_or(default_window_bytes_min));
  // More blocks to a window mix better, but each costs about 64 KiB more to download than it holds.
  const uint64_t held =
      std::min(length, std::clamp(length / windows_in_a_share, window_min, window_max)) * stored_bytes;
  const uint64_t block_bytes = held < 32 * MiB ? 512 * KiB : std::clamp<uint64_t>(held / 256, MiB, 4 * MiB);
  // Each also costs several requests, which limit a job on terabytes. Its many ranks mix well with fewer blocks each.
  const uint64_t for_many_ranks = std::min({scale(length, stored_bytes, 128 * KiB), held / 32, 16 * MiB});
  return {elements_in(std::max(block_bytes, for_many_ranks)), window_min, window_max};
}

struct Lane::State {
  Blocks blocks;
  Windows windows;
  uint64_t given;
};

Lane::Lane(uint64_t length, const BlockSizes& sizes, uint64_t seed, uint64_t epoch, std::span<const Phase> phases,
           uint64_t rank) {
  const uint64_t key = key_of(seed, epoch);
  Remainder remainder;
  if (length > 0) remainder.dense.push_back({nullptr, 0, length});
  uint64_t start = 0;
  for (const Phase& phase : phases) {
    if (phase.world_size > world_size_max) {
      fail(Code::invalid_argument, "a block shuffle is for at most {} ranks, not {}", world_size_max, phase.world_size);
    }
    const Schedule schedule(start, length, phase.batch_size, 0, phase.world_size, phase.last);
    const uint64_t steps = schedule.steps_until(phase.end);
    const uint64_t window =
        std::clamp(length / phase.world_size / windows_in_a_share, sizes.window_min, sizes.window_max);
    LaneCutter lanes(remainder);
    const auto cut_lane = [&](uint64_t of_rank) {
      lanes.until(schedule.taken_below(of_rank, schedule.steps()));
      return Windows{lanes.until(schedule.taken_below(of_rank + 1, schedule.steps())), window,
                     derive(derive(key, start + 1), of_rank)};
    };
    if (&phase == &phases.back()) {
      state_ = std::make_unique<State>(
          State{Blocks::of(length, sizes.block, seed, epoch), cut_lane(rank), schedule.taken(rank, steps)});
      return;
    }
    Remainder left;
    for (uint64_t other = 0; other < phase.world_size; ++other) {
      cut_lane(other).leave_after(schedule.taken(other, steps), left);
    }
    left.add(lanes.until(length - start));
    remainder = std::move(left);
    start = phase.end;
  }
  fail(Code::invalid_argument, "a lane needs a phase");
}

Lane::~Lane() = default;

uint64_t Lane::size() const { return state_->windows.size; }
uint64_t Lane::footprint_max() const { return std::min(2 * state_->windows.footprint_max, state_->windows.footprint); }
uint64_t Lane::given() const { return state_->given; }
Lane::Window Lane::window_at(uint64_t place) const { return state_->windows.at(place); }

std::vector<uint64_t> Lane::positions_in(const Window& window) const {
  std::vector<uint64_t> positions;
  positions.reserve(window.end - window.first);
  for (const Piece& piece : slice(state_->windows.pieces, window.first, window.end)) {
    append_positions(state_->blocks, piece, positions);
  }
  return positions;
}

}  // namespace tensorstash
