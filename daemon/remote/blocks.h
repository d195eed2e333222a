#pragma once

#include <deque>
#include <list>

#include "daemon/remote/download.h"
#include "system/workers.h"

namespace tensorstash::daemon {

/// Which blocks of a read-through copy are here or on their way. Each is fetched once, however many ask for it, and the
/// least recently used go first. Thread-safe.
class Blocks : public std::enable_shared_from_this<Blocks> {
  struct Run;

 public:
  enum class Need : uint8_t { now, soon };

  /// Ranges that are wanted. They stay on the disk while it lives.
  class Claim {
   public:
    explicit Claim(std::shared_ptr<Blocks> blocks) : blocks_(std::move(blocks)) {}
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;
    ~Claim();

    /// Starts fetching what is absent of the ranges, which need not be whole blocks. Returns how many bytes that is.
    uint64_t add(std::vector<Range> ranges, Need need = Need::now);
    /// Until all that has been added is here. Throws what fetching it threw.
    void wait(const Watch& watch);

   private:
    friend class Blocks;
    const std::shared_ptr<Blocks> blocks_;
    std::vector<std::shared_ptr<Run>> runs_;
    size_t arrived_ = 0;
    bool holds_whole_ = false;
  };

  /// `stopping` throws once the daemon is.
  Blocks(std::unique_ptr<CopyFiles> files, Workers& fetchers, Counters& counters, Watch stopping);

  CopyFiles& files() const { return *files_; }
  bool is_whole() const;
  /// Whether all of the ranges are here or on their way.
  bool expects(std::span<const Range> ranges);
  /// Fetches the ranges in the background, as long as `reader` lives.
  void prefetch(std::vector<Range> ranges, const std::weak_ptr<const void>& reader);
  /// The same for everything. Meanwhile more is fetched for each read than it needs, since requests cost time too.
  void fill(const std::weak_ptr<const void>& reader);
  bool is_filling() const;

  /// The version's lease, if all is here. Nothing is evicted while another process has one.
  Fd lease_if_whole();
  /// Has every block verified again before its next use.
  void distrust();
  /// Evicts about `bytes`, and returns how many went.
  uint64_t trim(uint64_t bytes);
  /// Syncs and saves that the copy is whole, if it is. With `keep`, and a Claim on all of it, it is no longer a copy.
  void settle(bool keep);
  /// Is told of each segment whose file has been removed.
  std::function<void(uint32_t position)> on_removed;

 private:
  /// Blocks that are fetched, used and evicted together.
  struct Run {
    enum class State : uint8_t { unverified, queued, fetching, here, failed };

    Range range;
    State state = State::queued;
    /// Whether it is on the disk, and so in `by_use_`.
    bool is_held = false;
    bool is_urgent = false;
    /// It was fetched ahead, and is passed over once by eviction unless it has been read by then.
    bool is_unread = false;
    unsigned claims = 0;
    std::exception_ptr failure;
    std::list<Run*>::iterator use;
  };
  using Key = std::pair<uint32_t, uint64_t>;
  using Runs = std::vector<std::shared_ptr<Run>>;

  // These need the lock.
  void load();
  Run& add_run(Range range, Run::State state);
  void erase(Run& run);
  uint64_t want(std::vector<Range> ranges, Need need, Runs* out);
  uint64_t want_one(Range range, Need need, Runs* out);
  void enqueue(const std::shared_ptr<Run>& run, Need need);
  std::shared_ptr<Run> next(Need need);
  void start_fetchers();

  void work(Need need);
  void fetch(Run& run, bool is_held);

  const std::unique_ptr<CopyFiles> files_;
  Workers& fetchers_;
  Counters& counters_;
  const Watch stopping_;
  const uint64_t total_bytes_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::map<Key, std::shared_ptr<Run>> runs_;
  /// Oldest first.
  std::list<Run*> by_use_;
  std::array<std::deque<std::shared_ptr<Run>>, 2> queues_;
  std::array<unsigned, 2> fetching_{};
  uint64_t verified_bytes_ = 0;
  /// A copy that was saved as whole has no runs until it is distrusted or trimmed.
  bool is_loaded_ = false;
  bool is_whole_;
  unsigned whole_claims_ = 0;
  std::weak_ptr<const void> reader_;
  /// How far the filling has come.
  std::optional<Key> filled_to_;
  bool has_met_damage_ = false;
};

}  // namespace tensorstash::daemon
