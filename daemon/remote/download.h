#pragma once

#include <condition_variable>
#include <mutex>
#include <set>

#include "daemon/remote/location.h"
#include "daemon/remote/pieces.h"
#include "daemon/store/store.h"

namespace tensorstash::daemon {

/// Whole blocks of one piece.
struct Range {
  uint32_t piece = 0;
  uint64_t begin = 0;
  uint64_t end = 0;

  uint64_t size() const { return end - begin; }
};

/// The files of a read-through copy, which have holes where nothing has been fetched. Nothing in them is trusted until
/// it has been verified since the daemon started, so they need no syncs. Thread-safe, for ranges that do not overlap.
class CopyFiles {
 public:
  /// `locate` gives the name's folder, with the latest credentials.
  CopyFiles(Disk& disk, Store& store, std::shared_ptr<Version> version, std::function<Location()> locate);

  const std::shared_ptr<Version>& version() const { return version_; }
  /// As it was at the start. Its pieces never change.
  const Manifest& manifest() const { return *manifest_; }
  Piece piece(uint32_t number) const { return piece_of(*manifest_, number); }

  uint64_t received_bytes() const { return received_bytes_; }
  /// What is not a hole.
  std::vector<Range> held() const;
  /// Counts a range against the limits on space, before it is fetched.
  void charge(Range range) const;
  /// Fetches a range, verifies it and writes it; if it `may_be_there`, only unless it is there and sound.
  /// Throws DataLoss if it is damaged in the remote, and NotFound if the version has gone from there.
  void fetch(Range range, bool may_be_there, const Watch& watch);
  /// Whether another version has the same file, which must then keep all that it has.
  bool is_shared(uint32_t piece) const;
  /// Makes a hole.
  void drop(Range range) const;
  /// Of a segment that is all holes.
  void remove(uint32_t piece) const;
  void sync() const;

 private:
  File open(const Piece& piece) const;
  std::optional<Sums> local_sums(const Piece& piece) const;
  Sums sums_of(const Location& location, const Piece& piece, const Watch& watch);
  [[noreturn]] void fail_missing(const Location& location, const std::string& object, const Watch& watch) const;

  Disk& disk_;
  Store& store_;
  const std::shared_ptr<Version> version_;
  const std::shared_ptr<const Manifest> manifest_;
  const std::function<Location()> locate_;

  std::atomic<uint64_t> received_bytes_ = 0;
  std::mutex mutex_;
  std::condition_variable sums_came_;
  std::set<std::string> sums_coming_;
};

}  // namespace tensorstash::daemon
