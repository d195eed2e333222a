#include "daemon/remote/blocks.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "codec/fail.h"

namespace tensorstash::daemon {
namespace {

/// The most that one request fetches: for a reader, who waits for all of it, and to fill.
constexpr uint64_t run_bytes_max = 2 * limits::MiB;
constexpr uint64_t fill_run_bytes = 8 * limits::MiB;
/// Requests at once for one copy, by Need.
constexpr std::array<unsigned, 2> fetchers_max = {32, 12};

uint64_t round_down(uint64_t offset, uint64_t unit) { return offset / unit * unit; }
uint64_t round_up(uint64_t offset, uint64_t unit) { return round_down(offset + unit - 1, unit); }

uint64_t bytes_in(const Manifest& manifest) {
  uint64_t bytes = index_length(manifest) * sizeof(uint64_t);
  for (const Manifest::Segment& segment : manifest.segments()) bytes += std::max(segment.size(), segment.records_end());
  return bytes;
}

/// Widens ranges to whole units, and joins those that then meet. They stay in the order of their first parts.
void join(std::vector<Range>& ranges, uint64_t unit) {
  std::vector<std::pair<Range, size_t>> sorted;
  for (const Range& range : ranges) {
    sorted.emplace_back(Range{range.piece, round_down(range.begin, unit), round_up(range.end, unit)}, sorted.size());
  }
  std::ranges::sort(sorted, {}, [](const auto& entry) { return std::pair(entry.first.piece, entry.first.begin); });
  std::vector<std::pair<Range, size_t>> joined;
  for (const auto& [range, order] : sorted) {
    if (joined.empty() || joined.back().first.piece != range.piece || joined.back().first.end < range.begin) {
      joined.emplace_back(range, order);
    }
    joined.back().first.end = std::max(joined.back().first.end, range.end);
    joined.back().second = std::min(joined.back().second, order);
  }
  std::ranges::sort(joined, {}, [](const auto& entry) { return entry.second; });
  ranges.clear();
  for (const auto& [range, order] : joined) ranges.push_back(range);
}

}  // namespace

Blocks::Claim::~Claim() {
  const std::lock_guard lock(blocks_->mutex_);
  for (const std::shared_ptr<Run>& run : runs_) --run->claims;
  if (holds_whole_) --blocks_->whole_claims_;
}

uint64_t Blocks::Claim::add(std::vector<Range> ranges, Need need) {
  const std::lock_guard lock(blocks_->mutex_);
  if (blocks_->is_loaded_ || !blocks_->is_whole_) return blocks_->want(std::move(ranges), need, &runs_);
  if (!std::exchange(holds_whole_, true)) ++blocks_->whole_claims_;
  return 0;
}

void Blocks::Claim::wait(const Watch& watch) {
  for (std::unique_lock lock(blocks_->mutex_); arrived_ < runs_.size();) {
    const std::shared_ptr<Run>& run = runs_[arrived_];
    if (run->state == Run::State::failed) std::rethrow_exception(run->failure);
    // One that has been distrusted since was here.
    if (run->state == Run::State::here || run->state == Run::State::unverified) {
      ++arrived_;
      continue;
    }
    blocks_->changed_.wait_for(lock, watch_interval);
    const uint64_t done = blocks_->verified_bytes_;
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
      is_whole_(files_->manifest().copy().whole() || total_bytes_ == 0) {}

bool Blocks::is_whole() const {
  const std::lock_guard lock(mutex_);
  return is_whole_;
}

bool Blocks::is_filling() const {
  const std::lock_guard lock(mutex_);
  return filled_to_.has_value();
}

void Blocks::load() {
  if (is_loaded_) return;
  for (const Range& held : files_->held()) {
    for (uint64_t begin = held.begin; begin < held.end; begin += run_bytes_max) {
      Run& run = add_run({held.piece, begin, std::min(begin + run_bytes_max, held.end)}, Run::State::unverified);
      run.is_held = true;
      run.use = by_use_.insert(by_use_.end(), &run);
    }
  }
  is_loaded_ = true;
  is_whole_ = total_bytes_ == 0;
}

Blocks::Run& Blocks::add_run(Range range, Run::State state) {
  return *(runs_[{range.piece, range.begin}] = std::make_shared<Run>(Run{range, state}));
}

void Blocks::erase(Run& run) {
  if (run.state == Run::State::here) verified_bytes_ -= run.range.size();
  if (run.is_held) by_use_.erase(run.use);
  run.state = Run::State::failed;
  runs_.erase({run.range.piece, run.range.begin});
}

bool Blocks::expects(std::span<const Range> ranges) {
  const std::lock_guard lock(mutex_);
  if (is_whole_) return true;
  load();
  return std::ranges::all_of(ranges, [this](Range range) {
    auto at = runs_.upper_bound({range.piece, range.begin});
    if (at != runs_.begin()) --at;
    for (; at != runs_.end() && at->first.first == range.piece && at->first.second <= range.begin; ++at) {
      range.begin = std::max(range.begin, at->second->range.end);
      if (range.begin >= range.end) return true;
    }
    return false;
  });
}

uint64_t Blocks::want(std::vector<Range> ranges, Need need, Runs* out) {
  load();
  join(ranges, filled_to_ ? run_bytes_max : block_bytes);
  uint64_t bytes = 0;
  for (const Range& range : ranges) bytes += want_one(range, need, out);
  start_fetchers();
  return bytes;
}

uint64_t Blocks::want_one(Range range, Need need, Runs* out) {
  range.end = std::min(range.end, files_->piece(range.piece).size);
  const uint64_t unit = need == Need::soon && (out != nullptr || filled_to_) ? fill_run_bytes : run_bytes_max;
  uint64_t absent = 0;
  while (range.begin < range.end) {
    auto at = runs_.upper_bound({range.piece, range.begin});
    const uint64_t gap_end = at != runs_.end() && at->first.first == range.piece ? at->first.second : range.end;
    if (at == runs_.begin() || (--at)->first.first != range.piece || at->second->range.end <= range.begin) {
      const uint64_t end = std::min({range.end, gap_end, round_down(range.begin, unit) + unit});
      add_run({range.piece, range.begin, end}, Run::State::unverified);
      at = runs_.find({range.piece, range.begin});
      absent += end - range.begin;
    }
    const std::shared_ptr<Run>& run = at->second;
    enqueue(run, need);
    run->is_unread = need == Need::soon;
    if (run->is_held) by_use_.splice(by_use_.end(), by_use_, run->use);
    if (out != nullptr) {
      ++run->claims;
      out->push_back(run);
    }
    range.begin = run->range.end;
  }
  return absent;
}

void Blocks::enqueue(const std::shared_ptr<Run>& run, Need need) {
  const bool hurries = run->state == Run::State::queued && need == Need::now && !run->is_urgent;
  if (run->state != Run::State::unverified && !hurries) return;
  run->state = Run::State::queued;
  run->is_urgent = need == Need::now;
  queues_.at(static_cast<size_t>(need)).push_back(run);
}

void Blocks::prefetch(std::vector<Range> ranges, const std::weak_ptr<const void>& reader) {
  const std::lock_guard lock(mutex_);
  reader_ = reader;
  if (!is_whole_) want(std::move(ranges), Need::soon, nullptr);
}

void Blocks::fill(const std::weak_ptr<const void>& reader) {
  const std::lock_guard lock(mutex_);
  reader_ = reader;
  if (is_whole_ || filled_to_ || has_met_damage_) return;
  load();
  filled_to_ = Key();
  start_fetchers();
}

void Blocks::start_fetchers() {
  for (const Need need : {Need::now, Need::soon}) {
    const auto kind = static_cast<size_t>(need);
    const size_t wanted = need == Need::soon && filled_to_ ? SIZE_MAX : fetching_.at(kind) + queues_.at(kind).size();
    for (; fetching_.at(kind) < std::min<size_t>(wanted, fetchers_max.at(kind)); ++fetching_.at(kind)) {
      fetchers_.post([self = shared_from_this(), need] { self->work(need); });
    }
  }
}

std::shared_ptr<Blocks::Run> Blocks::next(Need need) {
  std::deque<std::shared_ptr<Run>>& queue = queues_.at(static_cast<size_t>(need));
  while (true) {
    if (need == Need::soon && filled_to_ && queue.empty()) {
      auto& [piece, offset] = *filled_to_;
      if (reader_.expired() || piece == piece_count(files_->manifest())) {
        filled_to_.reset();
        continue;
      }
      want_one({piece, offset, offset + fill_run_bytes}, need, nullptr);
      offset += fill_run_bytes;
      if (offset >= files_->piece(piece).size) filled_to_ = Key(piece + 1, 0);
      continue;
    }
    if (queue.empty()) return nullptr;
    std::shared_ptr<Run> run = std::move(queue.front());
    queue.pop_front();
    if (run->state != Run::State::queued) continue;
    if (run->claims > 0 || !reader_.expired()) return run;
    run->state = Run::State::unverified;
    if (!run->is_held) erase(*run);
  }
}

void Blocks::work(Need need) {
  std::unique_lock lock(mutex_);
  while (const std::shared_ptr<Run> run = next(need)) {
    run->state = Run::State::fetching;
    const bool is_held = run->is_held;
    lock.unlock();
    std::exception_ptr failure;
    bool is_damage = false;
    try {
      fetch(*run, is_held);
    } catch (const std::exception& error) {
      const auto* known = dynamic_cast<const Error*>(&error);
      is_damage = known != nullptr && known->code() == Code::data_loss;
      failure = std::current_exception();
      if (is_damage || known == nullptr || known->code() == Code::unavailable) ++counters_.remote_failures;
    }
    lock.lock();
    if (failure) {
      // What is fetched from now on is no more than a reader needs, so that this costs few elements.
      filled_to_.reset();
      has_met_damage_ = has_met_damage_ || is_damage;
      run->failure = failure;
      erase(*run);
      // One that is on the disk still counts, and can still be evicted.
      if (is_held && !is_damage) {
        Run& kept = add_run(run->range, Run::State::unverified);
        kept.is_held = true;
        kept.use = by_use_.insert(by_use_.begin(), &kept);
      }
    } else {
      run->state = Run::State::here;
      if (!std::exchange(run->is_held, true)) run->use = by_use_.insert(by_use_.end(), run.get());
      verified_bytes_ += run->range.size();
    }
    changed_.notify_all();
    if (is_whole_ || verified_bytes_ < total_bytes_) continue;
    is_whole_ = true;
    lock.unlock();
    try {
      settle(false);
    } catch (const std::exception& error) {
      spdlog::warn("cannot note that the copy of {} is whole: {}", quote(files_->manifest().name()), error.what());
    }
    lock.lock();
  }
  --fetching_.at(static_cast<size_t>(need));
}

void Blocks::fetch(Run& run, bool is_held) {
  stopping_.check();
  const Version::Hold hold = files_->version()->hold();
  while (!is_held) {
    try {
      files_->charge(run.range);
      break;
    } catch (const Error& error) {
      // The store no longer evicts from a version that has been replaced, whose readers carry on.
      if (error.code() != Code::resource_exhausted || trim(run.range.size()) == 0) throw;
    }
  }
  try {
    files_->fetch(run.range, is_held, stopping_);
  } catch (const std::exception&) {
    if (!is_held) files_->version()->vacate(run.range.size());
    throw;
  }
}

Fd Blocks::lease_if_whole() {
  const std::lock_guard lock(mutex_);
  return is_whole_ ? files_->version()->lease(false) : Fd();
}

void Blocks::distrust() {
  const std::lock_guard lock(mutex_);
  load();
  for (Run* run : by_use_) {
    if (run->state == Run::State::here) run->state = Run::State::unverified;
  }
  verified_bytes_ = 0;
  is_whole_ = total_bytes_ == 0;
}

uint64_t Blocks::trim(uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  Version& version = *files_->version();
  if (whole_claims_ > 0 || !version.manifest()->has_copy() || version.is_leased()) return 0;
  uint64_t freed = 0;
  load();
  for (size_t left = 2 * by_use_.size(); left > 0 && freed < bytes && !by_use_.empty(); --left) {
    Run& run = *by_use_.front();
    const Range range = run.range;
    const bool is_idle = run.claims == 0 && (run.state == Run::State::here || run.state == Run::State::unverified);
    if (!is_idle || std::exchange(run.is_unread, false) || files_->is_shared(range.piece)) {
      by_use_.splice(by_use_.end(), by_use_, run.use);
      continue;
    }
    if (version.manifest()->copy().whole()) {
      version.amend([](Manifest& manifest) { manifest.mutable_copy()->set_whole(false); });
      version.count_occupied();
    }
    is_whole_ = false;
    filled_to_.reset();
    files_->drop(range);
    erase(run);
    freed += range.size();
    const uint32_t first_segment = index_piece_count(files_->manifest());
    const auto other = runs_.lower_bound({range.piece, 0});
    if (range.piece >= first_segment && (other == runs_.end() || other->first.first != range.piece)) {
      files_->remove(range.piece);
      on_removed(range.piece - first_segment);
    }
  }
  return freed;
}

void Blocks::settle(bool keep) {
  Version& version = *files_->version();
  const Version::Hold hold = version.hold();
  Claim all(shared_from_this());
  {
    const std::lock_guard lock(mutex_);
    if (!is_whole_ && !keep) return;
    ++whole_claims_;
    all.holds_whole_ = true;
  }
  files_->sync();
  version.amend([keep](Manifest& manifest) {
    if (manifest.has_copy()) manifest.mutable_copy()->set_whole(true);
    if (keep) manifest.clear_copy();
  });
}

}  // namespace tensorstash::daemon
