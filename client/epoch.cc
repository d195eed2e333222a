#include "client/epoch.h"

#include <algorithm>

#include "codec/fail.h"
#include "codec/limits.h"

namespace tensorstash {
namespace {

/// How far ahead a rank that does not shuffle has the daemon fetch.
constexpr uint64_t hinted_ahead_bytes = 48 * limits::MiB;
/// And a block shuffle's only rank, if it has not chosen its window. Small windows alone would leave the link idle, and
/// no other rank will take over what it has fetched.
constexpr uint64_t lone_rank_ahead_bytes = 256 * limits::MiB;
constexpr uint64_t lone_rank_ahead_places = uint64_t{1} << 21;
/// But never more than this part of the daemon's room, which other ranks need too.
constexpr uint64_t part_of_room_ahead = 16;

/// How much of a window is handed out before the next is asked for. By then the batches that were under way have done
/// with the last window, and all of this one's blocks have been used since, so it is the last that the daemon evicts.
uint64_t lead_before_next(uint64_t window_size, uint64_t batch_size) {
  return std::min(window_size / 8 + 8 * batch_size, window_size / 2);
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
  const BlockSizes sizes = BlockSizes::choose(length, stored_->stored_order_bytes(), options.window_bytes);
  lane_ = std::make_unique<const Lane>(length, sizes, options.seed, number_, phases_, rank_);
  if (options.world_size > 1 || options.window_bytes) return;
  const uint64_t bytes = std::min(lone_rank_ahead_bytes, stored_->room_bytes().value_or(0) / part_of_room_ahead);
  const uint64_t places = std::min(bytes / stored_->stored_order_bytes(), lone_rank_ahead_places);
  if (places >= lane_->footprint_max()) places_ahead_ = places;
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
  for (uint64_t& index : out) {
    while (windows_.empty() || place < windows_.front().places.first || place >= windows_.front().places.end) {
      looked_past_window_ = false;
      windows_.empty() ? open_windows(place, place + places_ahead_ + 1) : windows_.pop_front();
    }
    const OpenWindow& window = windows_.front();
    index = window.indices[window.places.order[place++ - window.places.first]];
  }
  if (!out.empty() && !looked_past_window_ && stored_->is_read_through()) look_past_window(place, out.size());
}

void Epoch::look_past_window(uint64_t place, uint64_t batch_size) {
  const Lane::Window& now = windows_.front().places;
  if (places_ahead_ == 0 && place - now.first < lead_before_next(now.end - now.first, batch_size)) return;
  // Many windows at a time, since the daemon joins blocks that are asked for together.
  const uint64_t end = windows_.back().places.end;
  looked_past_window_ = true;
  try {
    if (end == now.end || end - place < places_ahead_ / 2) open_windows(end, std::max(end + 1, place + places_ahead_));
  } catch (const Error&) {
    return;  // They are opened again when they are needed.
  }
}

/// Appends the windows that have the places [first, end), and has the daemon fetch them.
void Epoch::open_windows(uint64_t first, uint64_t end) {
  std::vector<Lane::Window> opened;
  std::vector<uint64_t> positions;
  for (uint64_t place = first; place < std::min(end, lane_->size()); place = opened.back().end) {
    const std::vector<uint64_t> more = lane_->positions_in(opened.emplace_back(lane_->window_at(place)));
    positions.insert(positions.end(), more.begin(), more.end());
  }
  const std::vector<uint64_t> indices = stored_->stored_order(std::move(positions), number_);
  stored_->unrolled().prefetch(indices, number_);
  for (const Lane::Window& window : opened) {
    const uint64_t* own = indices.data() + (window.first - opened.front().first);
    windows_.push_back({window, {own, own + (window.end - window.first)}});
  }
}

}  // namespace tensorstash
