// The order in which runs are fetched, and the threads that fetch them.

#include <spdlog/spdlog.h>

#include <algorithm>

#include "codec/fail.h"
#include "daemon/remote/blocks.h"

namespace tensorstash::daemon {
namespace {

/// Requests at once for one copy, by Lane.
constexpr std::array<unsigned, 2> fetchers_max = {32, 16};
constexpr uint64_t small_run_bytes_max = 512 * limits::KiB;

Code code_of(const std::exception_ptr& failure) try { std::rethrow_exception(failure); } catch (const Error& error) {
  return error.code();
} catch (const std::exception&) {
  return Code::unavailable;
}

}  // namespace

void Blocks::enqueue(const std::shared_ptr<Run>& run, Need need) {
  if (run->state == Run::State::unverified) run->state = Run::State::queued;
  if (run->state != Run::State::queued || run->is_urgent) return;
  run->is_urgent = need == Need::now;
  (run->is_urgent ? urgent_[run->range.size() <= small_run_bytes_max ? small : large] : claimed_).push_back(run);
}

bool Blocks::may_take_hint() const {
  return !hinted_.empty() &&
         (runs_.ahead_bytes() == 0 || runs_.ahead_bytes() + hinted_.front()->range.size() <= ahead_bytes_max_);
}

bool Blocks::may_fill_more() const {
  return filled_to_ && filled_to_->piece < piece_count(files_->manifest()) && fill_allowance_bytes_ > 0 &&
         !reader_.expired();
}

void Blocks::start_fetchers() {
  const size_t ahead = (may_take_hint() ? hinted_.size() : 0) +
                       (may_fill_more() ? (fill_allowance_bytes_ + run_bytes_max - 1) / run_bytes_max : 0);
  for (const Lane lane : {small, large}) {
    const size_t waiting = urgent_[lane].size() + (lane == large ? claimed_.size() + ahead : 0);
    for (size_t more = std::min<size_t>(waiting, fetchers_max[lane] - fetching_[lane]); more > 0; --more) {
      fetchers_.post([self = shared_from_this(), lane] { self->work(lane); });
      ++fetching_[lane];
    }
  }
}

std::shared_ptr<Run> Blocks::next(Lane lane) {
  if (reader_.expired()) stop_fetching_ahead();
  std::shared_ptr<Run> run = next_in(urgent_[lane]);
  if (!run && lane == large) run = next_in(claimed_);
  if (run || lane == small) return run;
  while (may_take_hint()) {
    run = std::move(hinted_.front());
    hinted_.pop_front();
    run->is_hinted = false;
    if (run->state != Run::State::queued) continue;
    runs_.set_ahead(*run, run->claims == 0);
    return run;
  }
  return next_to_fill();
}

/// Passes over those that nobody wants any more.
std::shared_ptr<Run> Blocks::next_in(Queue& queue) {
  while (!queue.empty()) {
    std::shared_ptr<Run> run = std::move(queue.front());
    queue.pop_front();
    run->is_urgent = false;
    if (run->state == Run::State::queued && run->claims > 0) return run;
    unqueue_if_unwanted(*run);
  }
  return nullptr;
}

std::shared_ptr<Run> Blocks::next_to_fill() {
  while (may_fill_more()) {
    Range& rest = *filled_to_;
    rest.end = files_->piece(rest.piece).size;
    if (rest.begin >= rest.end) {
      rest = {rest.piece + 1};
      continue;
    }
    std::shared_ptr<Run> run = runs_.cover(rest, rest.end, false);
    rest.begin = run->range.end;
    if (run->state != Run::State::unverified && run->state != Run::State::queued) continue;
    fill_allowance_bytes_ -= std::min(fill_allowance_bytes_, run->range.size());
    return run;
  }
  return nullptr;
}

void Blocks::unqueue_if_unwanted(Run& run) {
  if (run.state != Run::State::queued || run.claims > 0 || run.is_hinted) return;
  run.state = Run::State::unverified;
  if (!run.is_held) runs_.erase(run);
}

void Blocks::stop_fetching_ahead() {
  filled_to_.reset();
  for (const std::shared_ptr<Run>& run : std::exchange(hinted_, {})) {
    run->is_hinted = false;
    unqueue_if_unwanted(*run);
  }
}

void Blocks::work(Lane lane) {
  Scratch scratch;
  std::unique_lock lock(mutex_);
  while (const std::shared_ptr<Run> run = next(lane)) {
    run->state = Run::State::fetching;
    const bool is_held = run->is_held;
    lock.unlock();
    std::exception_ptr failure;
    try {
      fetch(run->range, is_held, scratch);
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    lock.lock();
    failure ? give_up_on(*run, failure) : runs_.set_here(*run);
    changed_.notify_all();
    if (is_whole_ || runs_.verified_bytes() < total_bytes_) continue;
    is_whole_ = true;
    lock.unlock();
    try {
      settle(false);
    } catch (const std::exception& error) {
      spdlog::warn("cannot note that the copy of {} is whole: {}", quote(files_->manifest().name()), error.what());
    }
    lock.lock();
  }
  --fetching_[lane];
}

void Blocks::fetch(Range range, bool is_held, Scratch& scratch) {
  stopping_.check();
  const Version::Hold hold = files_->version()->hold();
  if (is_held) return files_->heal(range, scratch, stopping_);
  while (true) {
    try {
      files_->charge(range);
      break;
    } catch (const Error& error) {
      // The store no longer evicts from a version that has been replaced, whose readers carry on.
      if (error.code() != Code::resource_exhausted || trim(range.size()) == 0) throw;
    }
  }
  try {
    files_->fetch(range, scratch, stopping_);
  } catch (const std::exception&) {
    files_->version()->vacate(range.size());
    throw;
  }
}

void Blocks::give_up_on(Run& run, const std::exception_ptr& failure) {
  const Code code = code_of(failure);
  if (code == Code::data_loss || code == Code::unavailable) ++counters_.remote_failures;
  if (code != Code::data_loss) stop_fetching_ahead();
  run.failure = failure;
  run.has_failed_in_part = run.is_held || code == Code::data_loss || code == Code::resource_exhausted;
  runs_.erase(run);
  // What is on the disk still counts, and its sound blocks can be read.
  if (run.is_held) runs_.add_held(run.range, block_bytes);
}

}  // namespace tensorstash::daemon
