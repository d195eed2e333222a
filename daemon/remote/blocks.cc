// What is wanted of a copy.

#include "daemon/remote/blocks.h"

#include <algorithm>

namespace tensorstash::daemon {
namespace {

/// Up to half of the room could be ahead of the readers before it was evicted unread.
constexpr uint64_t room_per_byte_ahead = 3;
/// Further hints are ignored.
constexpr size_t hinted_runs_max = 65'536;

uint64_t bytes_in(const Manifest& manifest) {
  uint64_t bytes = index_length(manifest) * sizeof(uint64_t);
  for (const Manifest::Segment& segment : manifest.segments()) bytes += size_on_disk(segment);
  return bytes;
}

}  // namespace

Blocks::Claim::~Claim() {
  const std::lock_guard lock(blocks_->mutex_);
  for (const Part& part : parts_) --part.run->claims;
  blocks_->run_claims_ -= parts_.size();
  if (holds_whole_) --blocks_->whole_claims_;
}

bool Blocks::Claim::add_whole() {
  const std::lock_guard lock(blocks_->mutex_);
  if (blocks_->is_whole_) take_whole();
  return blocks_->is_whole_;
}

void Blocks::Claim::take_whole() {
  if (!std::exchange(holds_whole_, true)) ++blocks_->whole_claims_;
}

void Blocks::Claim::add(std::span<const Range> ranges, Need need) {
  const std::vector<Range> joined = join(ranges);
  Blocks& blocks = *blocks_;
  const std::lock_guard lock(blocks.mutex_);
  if (blocks.is_whole_) return take_whole();
  blocks.load();
  // Once all the rest is about to come anyway, it comes sooner in few requests.
  const bool wide =
      blocks.may_fill_more() && blocks.runs_.bytes() + blocks.fill_allowance_bytes_ >= blocks.total_bytes_;
  for (const Range& range : joined) take(range, need, wide);
  blocks.start_fetchers();
}

void Blocks::Claim::take(Range range, Need need, bool wide) {
  const uint64_t piece_size = blocks_->files_->piece(range.piece).size;
  for (range.end = std::min(range.end, piece_size); range.begin < range.end;) {
    const std::shared_ptr<Run> run = blocks_->runs_.cover(range, piece_size, wide);
    parts_.push_back({run, {range.piece, range.begin, std::min(range.end, run->range.end)}});
    ++run->claims;
    ++blocks_->run_claims_;
    blocks_->runs_.set_ahead(*run, false);
    blocks_->runs_.touch(*run);
    blocks_->enqueue(run, need);
    range.begin = run->range.end;
  }
}

void Blocks::Claim::wait(const Watch& watch) {
  for (std::unique_lock lock(blocks_->mutex_); arrived_ < parts_.size();) {
    const auto [run, needed] = parts_[arrived_];
    if (run->failure) {
      if (!run->has_failed_in_part || needed.size() == run->range.size()) std::rethrow_exception(run->failure);
      take(needed, Need::now, false);
      blocks_->start_fetchers();
    }
    // One that has been distrusted since was here.
    if (run->failure || run->is_at_rest()) {
      ++arrived_;
      continue;
    }
    blocks_->changed_.wait_for(lock, watch_interval);
    const uint64_t done = blocks_->runs_.verified_bytes();
    lock.unlock();
    watch.check();
    watch.show(done, blocks_->total_bytes_);
    lock.lock();
  }
}

Blocks::Blocks(std::unique_ptr<CopyFiles> files, Workers& fetchers, Counters& counters, Watch stopping)
    : files_(std::move(files)),
      fetchers_(fetchers),
      counters_(counters),
      stopping_(std::move(stopping)),
      total_bytes_(bytes_in(files_->manifest())),
      is_whole_(files_->manifest().copy().whole() || total_bytes_ == 0),
      may_be_saved_as_whole_(files_->manifest().copy().whole()) {}

std::shared_ptr<MappedVersion> Blocks::mapped() {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<MappedVersion> mapped = reader_.lock();
  if (mapped) return mapped;
  // What earlier readers meant to read is of no account.
  stop_fetching_ahead();
  fill_allowance_bytes_ = 0;
  for (auto run = runs_.by_use().rbegin(); runs_.ahead_bytes() > 0 && run != runs_.by_use().rend(); ++run) {
    runs_.set_ahead(**run, false);
  }
  const std::shared_ptr<Version>& version = files_->version();
  const auto open = [held = version->hold(), version](uint32_t position) { return version->open_segment(position); };
  reader_ = mapped =
      std::make_shared<MappedVersion>(files_->open_index(), files_->manifest().length(), version->disk_bytes(), open);
  return mapped;
}

bool Blocks::is_whole() const {
  const std::lock_guard lock(mutex_);
  return is_whole_;
}

bool Blocks::expects(std::span<const Range> ranges) {
  const std::lock_guard lock(mutex_);
  if (is_whole_) return true;
  load();
  return std::ranges::all_of(ranges, [this](Range range) { return runs_.covers(range); });
}

bool Blocks::expects_nearly_all() const {
  const std::lock_guard lock(mutex_);
  return total_bytes_ - runs_.bytes() <= total_bytes_ / 16;
}

bool Blocks::is_in_use() const {
  const std::lock_guard lock(mutex_);
  return whole_claims_ + run_claims_ + fetching_[small] + fetching_[large] > 0;
}

void Blocks::prefetch(std::span<const Range> ranges, uint64_t room_bytes) {
  const std::vector<Range> joined = join(ranges);
  const std::lock_guard lock(mutex_);
  if (is_whole_) return;
  load();
  ahead_bytes_max_ = room_bytes / room_per_byte_ahead;
  for (Range range : joined) {
    const uint64_t piece_size = files_->piece(range.piece).size;
    for (range.end = std::min(range.end, piece_size); range.begin < range.end && hinted_.size() < hinted_runs_max;) {
      const std::shared_ptr<Run> run = runs_.cover(range, piece_size, false);
      runs_.touch(*run);
      if (run->state == Run::State::unverified) run->state = Run::State::queued;
      if (run->state == Run::State::queued && !std::exchange(run->is_hinted, true)) hinted_.push_back(run);
      range.begin = run->range.end;
    }
  }
  start_fetchers();
}

void Blocks::fill() {
  const std::lock_guard lock(mutex_);
  if (is_whole_ || filled_to_) return;
  load();
  filled_to_ = Range();
  start_fetchers();
}

void Blocks::stop_filling() {
  const std::lock_guard lock(mutex_);
  filled_to_.reset();
}

void Blocks::allow_filling(uint64_t more_bytes) {
  const std::lock_guard lock(mutex_);
  fill_allowance_bytes_ = std::min(fill_allowance_bytes_ + more_bytes, total_bytes_);
  start_fetchers();
}

}  // namespace tensorstash::daemon
