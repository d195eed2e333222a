#pragma once

#include "daemon/remote/blocks.h"

namespace tensorstash::daemon {

/// Null is neither.
inline bool is_copy(const std::shared_ptr<Version>& version) { return version && version->manifest()->has_copy(); }
inline bool is_kept(const std::shared_ptr<Version>& version) { return version && !version->manifest()->has_copy(); }

/// A read-through copy: finds out which blocks its readers need, and has them fetched. Thread-safe.
class Copy {
 public:
  /// Elements that are on the disk, and stay while `claim` lives.
  struct Fetched {
    size_t count = 0;
    std::shared_ptr<Blocks::Claim> claim;
  };

  Copy(std::shared_ptr<Blocks> blocks, Space& space) : blocks_(std::move(blocks)), space_(space) {}

  Blocks& blocks() const { return *blocks_; }
  const std::shared_ptr<Version>& version() const { return blocks_->files().version(); }
  std::shared_ptr<MappedVersion> mapped() const { return blocks_->mapped(); }

  /// Fetches the first of the elements, as many as is sensible at once.
  Fetched fetch(std::span<const uint64_t> indices, const Watch& watch);
  /// Waits only for their index entries.
  void prefetch(std::span<const uint64_t> indices, const Watch& watch);
  /// What a reader needs to be given a segment's definitions, or with `all` its file.
  std::shared_ptr<Blocks::Claim> fetch_segment(uint32_t position, bool all, const Watch& watch);
  /// As Version::stored_order.
  std::vector<uint64_t> stored_order(std::span<const uint64_t> runs, uint64_t count_max, const Watch& watch);
  /// Verifies what is here already.
  std::shared_ptr<Blocks::Claim> fetch_all(const Watch& watch);

 private:
  using Clock = std::chrono::steady_clock;

  const Manifest& manifest() const { return blocks_->files().manifest(); }
  std::vector<Range> entries_of(std::span<const uint64_t> indices) const;
  std::vector<Range> records_of(std::span<const uint64_t> indices, MappedVersion& mapped) const;
  Range contents_of(uint32_t position) const;
  std::vector<Range> with_definitions(std::vector<Range> records) const;
  std::vector<Range> rests_of(std::span<const uint64_t> indices, MappedVersion& mapped) const;
  Fetched fetch_up_to(std::span<const uint64_t> indices, const Watch& watch);
  void fill_if_worth_it(uint64_t misses);
  uint64_t room();

  const std::shared_ptr<Blocks> blocks_;
  Space& space_;
  /// Elements that had to be fetched though nobody had asked ahead.
  std::atomic<uint64_t> misses_ = 0;
  std::atomic<uint64_t> next_in_order_ = 0;
  std::atomic<uint64_t> room_ = 0;
  std::atomic<Clock::time_point> room_known_until_;
};

}  // namespace tensorstash::daemon
