#pragma once

#include <list>
#include <map>

#include "daemon/remote/download.h"

namespace tensorstash::daemon {

/// The most that one request fetches.
constexpr uint64_t run_bytes_max = 4 * limits::MiB;

/// Widens ranges to whole blocks, and joins those that then meet. They stay in the order of their first parts.
std::vector<Range> join(std::span<const Range> ranges);

/// Blocks of a copy that are fetched, used and evicted together.
struct Run {
  enum class State : uint8_t { unverified, queued, fetching, here, gone };

  Range range;
  State state = State::unverified;
  /// Whether it is on the disk, and counted there.
  bool is_held = false;
  /// Whether it has been queued for a reader who waits, and for one who has said that it will come.
  bool is_urgent = false;
  bool is_hinted = false;
  /// It was fetched on a hint, and has not been read yet.
  bool is_ahead = false;
  /// Whether some of its blocks may be had in spite of its `failure`.
  bool has_failed_in_part = false;
  unsigned claims = 0;
  std::exception_ptr failure;
  std::list<Run*>::iterator use;

  bool is_at_rest() const { return state == State::here || state == State::unverified; }
};

/// The runs that are on the disk or on their way there, which never overlap. Not thread-safe.
class Runs {
 public:
  /// The run that has the first block of `range`. A new one takes what it can of the rest, and if `wide` of what
  /// lies around it, which ends at `piece_size`.
  std::shared_ptr<Run> cover(Range range, uint64_t piece_size, bool wide);
  bool covers(Range range) const;
  std::vector<Run*> of_piece(uint32_t piece) const;
  bool has_piece(uint32_t piece) const;
  /// Adds what lies on the disk unverified, in runs of up to `unit` bytes.
  void add_held(Range range, uint64_t unit);
  void erase(Run& run);

  void set_here(Run& run);
  void set_ahead(Run& run, bool is_ahead);
  /// Makes it the last to be evicted.
  void touch(Run& run);
  /// Those that are held, least recently used first.
  const std::list<Run*>& by_use() const { return by_use_; }
  void distrust();

  uint64_t bytes() const { return bytes_; }
  uint64_t verified_bytes() const { return verified_bytes_; }
  uint64_t ahead_bytes() const { return ahead_bytes_; }

 private:
  const std::shared_ptr<Run>& add(Range range);
  void hold(Run& run);

  /// By piece and start.
  std::map<std::pair<uint32_t, uint64_t>, std::shared_ptr<Run>> runs_;
  std::list<Run*> by_use_;
  uint64_t bytes_ = 0;
  uint64_t verified_bytes_ = 0;
  uint64_t ahead_bytes_ = 0;
};

}  // namespace tensorstash::daemon
