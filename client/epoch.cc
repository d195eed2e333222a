#include "client/epoch.h"

#include <algorithm>
#include <utility>

#include "codec/fail.h"
#include "codec/limits.h"

namespace tensorstash {
namespace {

/// How far ahead a rank that does not shuffle has the daemon fetch.
constexpr uint64_t hinted_ahead_bytes = 48 * limits::MiB;
/// But never more than this part of the daemon's room, which other ranks need too.
constexpr uint64_t part_of_room_ahead = 16;

/// How much of a window is handed out before the next is asked for. By then the batches that were under way have done
/// with the last window, and all of this one's blocks have been used since, so it is the last that the daemon evicts.
uint64_t lead_before_next(uint64_t window_size, uint64_t batch_size) {
  return std::min(window_size / 8 + 8 * batch_size, window_size / 2);
}

/// Cuts positions into rising stretches that have no gap longer than `gap_max`, and sorts those.
std::vector<std::span<uint64_t>> stretches_in(std::span<uint64_t> positions, uint64_t gap_max) {
  std::vector<std::span<uint64_t>> stretches;
  while (!positions.empty()) {
    size_t count = 1;
    while (count < positions.size() && positions[count] - positions[count - 1] <= gap_max) ++count;
    stretches.push_back(positions.first(count));
    positions = positions.subspan(count);
  }
  std::ranges::sort(stretches, {}, [](std::span<uint64_t> stretch) { return stretch.front(); });
  return stretches;
}

}  // namespace

Epoch::Epoch(const LoaderOptions& options, std::optional<View> stored, uint64_t length, uint64_t number,
             uint64_t position, std::vector<Phase> phases)
    : number_(number),
      rank_(options.rank),
      schedule_(position, length, options.batch_size, options.rank, options.world_size, options.last),
      stored_(std::move(stored)),
      phases_(std::move(phases)) {
  if (position > length) {
    fail(Code::invalid_argument, "position {} is past the end of an epoch of {} elements", position, length);
  }
  if (options.shuffle == Shuffle::blocks) {
    begin_lane(options, length);
  } else if (options.window_bytes || !phases_.empty()) {
    fail(Code::invalid_argument, "only a block shuffle has {}", options.window_bytes ? "a window" : "phases");
  } else if (options.shuffle == Shuffle::full) {
    permutation_.emplace(length, options.seed, number);
  } else if (stored_ && stored_->is_read_through()) {
    const uint64_t bytes = std::min(hinted_ahead_bytes, stored_->room_bytes().value_or(0) / part_of_room_ahead);
    steps_hinted_ahead_ = std::max<uint64_t>(bytes / stored_->stored_bytes() / options.batch_size, 2);
  }
}

void Epoch::begin_lane(const LoaderOptions& options, uint64_t length) {
  if (!stored_ || stored_->size() != length) fail(Code::invalid_argument, "a block shuffle needs stored elements");
  const uint64_t position = schedule_.position_after(0);
  if (const uint64_t reached = phases_.empty() ? 0 : phases_.back().end; reached != position) {
    fail(Code::invalid_argument, "the phases of the block shuffle lead to position {}, not {}", reached, position);
  }
  const Phase own{options.world_size, options.batch_size, options.last, position};
  if (phases_.empty() || phases_.back() != own) phases_.push_back(own);
  const BlockSizes sizes = BlockSizes::choose(length, stored_->stored_bytes(), options.window_bytes);
  block_ = sizes.block;
  lane_ = std::make_unique<const Lane>(length, sizes, options.seed, number_, phases_, rank_);
}

std::vector<Phase> Epoch::phases_after(uint64_t steps) const {
  if (!lane_) return {};
  std::vector<Phase> phases = phases_;
  phases.back().end = schedule_.position_after(steps);
  if (phases.back().end == (phases.size() > 1 ? phases[phases.size() - 2].end : 0)) phases.pop_back();
  return phases;
}

void Epoch::indices_of(uint64_t step, std::vector<uint64_t>& out) {
  const auto [first, end] = schedule_.share(step);
  out.resize(end - first);
  if (lane_) return take_from_lane(step, out);
  if (steps_hinted_ahead_ > 0) hint_steps_after(step);
  for (uint64_t i = first; i < end; ++i) out[i - first] = permutation_ ? (*permutation_)[i] : i;
}

void Epoch::hint_steps_after(uint64_t step) {
  if (steps_hinted_ == schedule_.steps() || steps_hinted_ > step + steps_hinted_ahead_ / 2) return;
  const uint64_t end_step = std::min(step + steps_hinted_ahead_, schedule_.steps());
  std::vector<uint64_t> indices;
  for (uint64_t later = std::max(step, steps_hinted_); later < end_step; ++later) {
    for (auto [index, end] = schedule_.share(later); index < end; ++index) indices.push_back(index);
  }
  stored_->prefetch(indices, number_);
  steps_hinted_ = end_step;
}

void Epoch::take_from_lane(uint64_t step, std::vector<uint64_t>& out) {
  uint64_t place = lane_->given() + schedule_.taken(rank_, step);
  const auto has_place = [&](const std::optional<OpenWindow>& window) {
    return window && window->places.first <= place && place < window->places.end;
  };
  for (uint64_t& index : out) {
    if (!has_place(window_)) {
      window_ = std::exchange(next_window_, std::nullopt);
      looked_past_window_ = false;
      if (!has_place(window_)) window_ = open_window(place);
    }
    index = window_->indices[window_->places.order[place++ - window_->places.first]];
  }
  if (out.empty() || looked_past_window_ || !stored_->is_read_through()) return;
  if (place - window_->places.first >= lead_before_next(window_->indices.size(), out.size())) look_past_window();
}

void Epoch::look_past_window() {
  try {
    if (window_->places.end < lane_->size()) next_window_ = open_window(window_->places.end);
  } catch (const Error&) {
    next_window_.reset();  // It is opened again when it is needed.
  }
  looked_past_window_ = true;
}

Epoch::OpenWindow Epoch::open_window(uint64_t place) const {
  const Lane::Window places = lane_->window_at(place);
  std::vector<uint64_t> indices = lane_->positions_in(places);
  std::vector<uint64_t> hints;
  for (const std::span<uint64_t> stretch : stretches_in(indices, block_)) {
    const uint64_t first = stretch.front();
    const std::vector<uint64_t> stored = stored_->stored_order(first, stretch.back() + 1 - first);
    for (uint64_t& position : stretch) position = stored[position - first];
    if (stored_->is_read_through()) hints.insert(hints.end(), stretch.begin(), stretch.end());
  }
  stored_->prefetch(hints, number_);
  return {places, std::move(indices)};
}

}  // namespace tensorstash
