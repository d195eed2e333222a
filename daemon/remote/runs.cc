#include "daemon/remote/runs.h"

#include <algorithm>

namespace tensorstash::daemon {

std::vector<Range> join(std::span<const Range> ranges) {
  struct Placed {
    Range range;
    size_t place;
  };
  std::vector<Placed> sorted;
  for (const Range& range : ranges) {
    if (range.begin < range.end) sorted.push_back({range.in_blocks(), sorted.size()});
  }
  std::ranges::sort(sorted, {}, [](const Placed& one) { return std::pair(one.range.piece, one.range.begin); });
  std::vector<Placed> joined;
  for (const Placed& next : sorted) {
    if (joined.empty() || joined.back().range.piece != next.range.piece || joined.back().range.end < next.range.begin) {
      joined.push_back(next);
    }
    joined.back().range.end = std::max(joined.back().range.end, next.range.end);
    joined.back().place = std::min(joined.back().place, next.place);
  }
  std::ranges::sort(joined, {}, &Placed::place);
  std::vector<Range> result(joined.size());
  std::ranges::transform(joined, result.begin(), &Placed::range);
  return result;
}

std::shared_ptr<Run> Runs::cover(Range range, uint64_t piece_size, bool wide) {
  const uint64_t start = range.begin / run_bytes_max * run_bytes_max;
  Range gap{range.piece, wide ? start : range.begin, std::min(start + run_bytes_max, wide ? piece_size : range.end)};
  auto at = runs_.upper_bound({range.piece, range.begin});
  if (at != runs_.end() && at->first.first == range.piece) gap.end = std::min(gap.end, at->first.second);
  if (at != runs_.begin() && (--at)->first.first == range.piece) {
    if (at->second->range.end > range.begin) return at->second;
    gap.begin = std::max(gap.begin, at->second->range.end);
  }
  return add(gap);
}

bool Runs::covers(Range range) const {
  auto at = runs_.upper_bound({range.piece, range.begin});
  if (at != runs_.begin()) --at;
  for (; range.begin < range.end; ++at) {
    if (at == runs_.end() || at->first.first != range.piece || at->first.second > range.begin) return false;
    range.begin = std::max(range.begin, at->second->range.end);
  }
  return true;
}

std::vector<Run*> Runs::of_piece(uint32_t piece) const {
  std::vector<Run*> found;
  for (auto at = runs_.lower_bound({piece, 0}); at != runs_.end() && at->first.first == piece; ++at) {
    found.push_back(at->second.get());
  }
  return found;
}

bool Runs::has_piece(uint32_t piece) const {
  const auto at = runs_.lower_bound({piece, 0});
  return at != runs_.end() && at->first.first == piece;
}

void Runs::add_held(Range range, uint64_t unit) {
  for (uint64_t begin = range.begin; begin < range.end; begin += unit) {
    hold(*add({range.piece, begin, std::min(begin + unit, range.end)}));
  }
}

const std::shared_ptr<Run>& Runs::add(Range range) {
  bytes_ += range.size();
  return runs_[{range.piece, range.begin}] = std::make_shared<Run>(Run{range});
}

void Runs::hold(Run& run) {
  if (!std::exchange(run.is_held, true)) run.use = by_use_.insert(by_use_.end(), &run);
}

void Runs::erase(Run& run) {
  set_ahead(run, false);
  bytes_ -= run.range.size();
  if (std::exchange(run.state, Run::State::gone) == Run::State::here) verified_bytes_ -= run.range.size();
  if (run.is_held) by_use_.erase(run.use);
  runs_.erase({run.range.piece, run.range.begin});
}

void Runs::set_here(Run& run) {
  run.state = Run::State::here;
  verified_bytes_ += run.range.size();
  hold(run);
}

void Runs::set_ahead(Run& run, bool is_ahead) {
  if (std::exchange(run.is_ahead, is_ahead)) ahead_bytes_ -= run.range.size();
  if (is_ahead) ahead_bytes_ += run.range.size();
}

void Runs::touch(Run& run) {
  if (run.is_held) by_use_.splice(by_use_.end(), by_use_, run.use);
}

void Runs::distrust() {
  for (Run* run : by_use_) {
    if (run->state == Run::State::here) run->state = Run::State::unverified;
  }
  verified_bytes_ = 0;
}

}  // namespace tensorstash::daemon
