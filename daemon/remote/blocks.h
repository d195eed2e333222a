#pragma once

#include <condition_variable>
#include <deque>

#include "daemon/remote/runs.h"
#include "system/workers.h"

namespace tensorstash::daemon {

/// Has the blocks of a read-through copy fetched, each once however many ask for it, and evicts the least recently
/// used. Thread-safe. Space calls `trim` with its locks held, so Space is never called with this one's.
class Blocks : public std::enable_shared_from_this<Blocks> {
 public:
  enum class Need : uint8_t { now, soon };

  /// Ranges that are wanted. They stay on the disk while it lives.
  class Claim {
   public:
    explicit Claim(std::shared_ptr<Blocks> blocks) : blocks_(std::move(blocks)) {}
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;
    ~Claim();

    /// Claims all of the copy, if all is here.
    bool add_whole();
    /// Starts fetching what is absent of the ranges, which need not be whole blocks.
    void add(std::span<const Range> ranges, Need need = Need::now);
    /// Until all that has been added is here. Throws what fetching it threw.
    void wait(const Watch& watch);

   private:
    friend class Blocks;
    struct Part {
      std::shared_ptr<Run> run;
      Range needed;
    };

    // These need the lock.
    void take(Range range, Need need, bool wide);
    void take_whole();

    const std::shared_ptr<Blocks> blocks_;
    std::vector<Part> parts_;
    size_t arrived_ = 0;
    bool holds_whole_ = false;
  };

  /// `stopping` throws once the daemon is.
  Blocks(std::unique_ptr<CopyFiles> files, Workers& fetchers, Counters& counters, Watch stopping);

  CopyFiles& files() const { return *files_; }
  /// What the daemon's readers share. It is a Hold too, and nothing is fetched ahead once the last has let go.
  std::shared_ptr<MappedVersion> mapped();
  bool is_whole() const;
  /// Whether all of the ranges, or nearly all of the copy, are here or on their way.
  bool expects(std::span<const Range> ranges);
  bool expects_nearly_all() const;
  /// Whether anything is claimed or being fetched.
  bool is_in_use() const;

  /// Fetches the ranges in the background, but no further ahead of their readers than suits a copy with this room.
  void prefetch(std::span<const Range> ranges, uint64_t room_bytes);
  /// Fetches all the rest in the background, as far as `allow_filling` has let it.
  void fill();
  void allow_filling(uint64_t more_bytes);
  void stop_filling();

  /// The version's lease, if all is here. Nothing is evicted while another process has one.
  Fd lease_if_whole();
  /// Has every block verified again before its next use.
  void distrust();
  /// Evicts about `bytes`, and returns how many went.
  uint64_t trim(uint64_t bytes);
  /// Syncs and saves that the copy is whole, if it is. With `keep`, and a Claim on all of it, it is no longer a copy.
  void settle(bool keep);

 private:
  /// Small runs that a reader waits for have fetchers of their own, and more of them.
  enum Lane : uint8_t { small, large };
  using Queue = std::deque<std::shared_ptr<Run>>;

  // These need the lock.
  void load();
  uint64_t evict(Run& run);
  void enqueue(const std::shared_ptr<Run>& run, Need need);
  void start_fetchers();
  bool may_take_hint() const;
  bool may_fill_more() const;
  std::shared_ptr<Run> next(Lane lane);
  std::shared_ptr<Run> next_in(Queue& queue);
  std::shared_ptr<Run> next_to_fill();
  void give_up_on(Run& run, const std::exception_ptr& failure);
  void unqueue_if_unwanted(Run& run);
  void stop_fetching_ahead();

  void work(Lane lane);
  void fetch(Range range, bool is_held, Scratch& scratch);

  const std::unique_ptr<CopyFiles> files_;
  Workers& fetchers_;
  Counters& counters_;
  const Watch stopping_;
  const uint64_t total_bytes_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  /// Empty until the disk has been looked at, which a copy that was saved as whole may never need.
  Runs runs_;
  bool is_loaded_ = false;
  bool is_whole_;
  bool may_be_saved_as_whole_;
  unsigned whole_claims_ = 0;
  size_t run_claims_ = 0;
  std::weak_ptr<MappedVersion> reader_;

  /// In the order in which they are served. A run may be in several.
  std::array<Queue, 2> urgent_;
  Queue claimed_;
  Queue hinted_;
  std::array<unsigned, 2> fetching_{};
  uint64_t ahead_bytes_max_ = 0;

  /// Where the filling has come to. It stays past the last piece, so that damage is not fetched over and over.
  std::optional<Range> filled_to_;
  uint64_t fill_allowance_bytes_ = 0;
};

}  // namespace tensorstash::daemon
