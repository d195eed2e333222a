#include "client/order.h"

#include <algorithm>

#include "codec/checksum.h"
#include "codec/fail.h"
#include "codec/tensor.h"

namespace tensorstash {
namespace {
/// A Feistel network mixes poorly on fewer bits.
constexpr unsigned bits_min = 6;
}  // namespace

Permutation::Permutation(uint64_t length, uint64_t seed, uint64_t epoch) : length_(length) {
  const unsigned bits = std::max(static_cast<unsigned>(std::bit_width(std::max<uint64_t>(length, 1) - 1)), bits_min);
  low_bits_ = bits / 2;
  high_bits_ = bits - low_bits_;
  uint64_t state = scramble(scramble(seed + 1) + epoch);
  for (uint64_t& key : keys_) key = scramble(state += 0x9e37'79b9'7f4a'7c15);
}

uint64_t Permutation::operator[](uint64_t position) const {
  // A Feistel network permutes the next power of two; walking on until a value is in range permutes the rest.
  do {
    uint64_t low = position & ((uint64_t{1} << low_bits_) - 1);
    uint64_t high = position >> low_bits_;
    for (size_t round = 0; round < keys_.size(); round += 2) {
      high ^= scramble(low + keys_[round]) >> (64 - high_bits_);
      low ^= scramble(high + keys_[round + 1]) >> (64 - low_bits_);
    }
    position = high << low_bits_ | low;
  } while (position >= length_);
  return position;
}

Schedule::Schedule(uint64_t start, uint64_t length, uint64_t batch_size, uint64_t rank, uint64_t world_size, Last last)
    : start_(std::min(start, length)), end_(length), rank_(rank), world_size_(world_size) {
  if (batch_size == 0) fail(Code::invalid_argument, "the batch size must be at least 1");
  if (rank >= world_size) fail(Code::invalid_argument, "rank {} is not in a world of size {}", rank, world_size);
  step_size_ = checked_product(batch_size, world_size);
  if (last == Last::drop) end_ -= (end_ - start_) % step_size_;
  steps_ = (end_ - start_ + step_size_ - 1) / step_size_;
  if (steps_ == 0) return;
  last_step_start_ = start_ + (steps_ - 1) * step_size_;
  // A last step with too few elements to go round borrows from the one before, which can spare them.
  if (steps_ > 1 && batch_size > 1) last_step_start_ = std::min(last_step_start_, end_ - world_size);
}

uint64_t Schedule::position_after(uint64_t steps) const {
  if (steps >= steps_) return end_;
  return steps + 1 == steps_ ? last_step_start_ : start_ + steps * step_size_;
}

std::pair<uint64_t, uint64_t> Schedule::share(uint64_t step) const {
  const uint64_t first = position_after(step);
  const uint64_t count = position_after(step + 1) - first;
  return {first + part_below(rank_, count), first + part_below(rank_ + 1, count)};
}

uint64_t Schedule::part_below(uint64_t rank, uint64_t count) const {
  return rank * (count / world_size_) + std::min(rank, count % world_size_);
}

uint64_t Schedule::steps_until(uint64_t position) const {
  if (position == end_) return steps_;
  if (position >= start_ && position < end_) {
    const uint64_t steps = position == last_step_start_ ? steps_ - 1 : (position - start_) / step_size_;
    if (position_after(steps) == position) return steps;
  }
  fail(Code::invalid_argument, "no step of {} elements from position {} ends at {}", step_size_, start_, position);
}

uint64_t Schedule::taken_below(uint64_t rank, uint64_t steps) const {
  // Only the last two steps can be short.
  const uint64_t full = std::min(steps, std::max<uint64_t>(steps_, 2) - 2);
  uint64_t count = full * part_below(rank, step_size_);
  for (uint64_t step = full; step < steps; ++step) {
    count += part_below(rank, position_after(step + 1) - position_after(step));
  }
  return count;
}

}  // namespace tensorstash
