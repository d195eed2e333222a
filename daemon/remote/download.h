#pragma once

#include <future>
#include <map>
#include <mutex>

#include "daemon/remote/location.h"
#include "daemon/remote/pieces.h"
#include "daemon/store/store.h"

namespace tensorstash::daemon {

/// Bytes of one piece.
struct Range {
  uint32_t piece = 0;
  uint64_t begin = 0;
  uint64_t end = 0;

  uint64_t size() const { return end - begin; }
  /// Widened to whole blocks, which may take it past the end of the piece.
  Range in_blocks() const {
    return {piece, begin / block_bytes * block_bytes, (end + block_bytes - 1) / block_bytes * block_bytes};
  }
};

/// Memory in which one thread verifies what it fetches.
class Scratch {
 public:
  /// What it gave before is void.
  MutableBytes take(size_t bytes);

 private:
  std::unique_ptr<void, decltype(&std::free)> memory_{nullptr, std::free};
  size_t size_ = 0;
};

/// The files of a read-through copy, which have holes where nothing has been fetched. Nothing in them is trusted until
/// it has been verified since the daemon started, so they need no syncs. A segment's file may be shared with other
/// versions, but only one without holes. Thread-safe, for ranges that do not overlap. Ranges are of whole blocks.
class CopyFiles {
 public:
  /// `locate` gives the name's folder, with the latest credentials.
  CopyFiles(Disk& disk, Store& store, std::shared_ptr<Version> version, std::function<Location()> locate);

  const std::shared_ptr<Version>& version() const { return version_; }
  /// As it was at the start. Its pieces never change.
  const Manifest& manifest() const { return *manifest_; }
  Piece piece(uint32_t number) const { return piece_of(*manifest_, number); }
  Fd open_index() const;

  uint64_t received_bytes() const { return received_bytes_; }
  /// What is not a hole.
  std::vector<Range> held() const;
  /// Counts a range against the limits on space, before it is fetched.
  void charge(Range range) const;
  /// Fetches a range into a hole, which stays one unless all is sound. Throws DataLoss if it is damaged in the remote,
  /// and NotFound if the version has gone from there.
  void fetch(Range range, Scratch& scratch, const Watch& watch);
  /// Verifies a range that is on the disk, and fetches what is damaged of it.
  void heal(Range range, Scratch& scratch, const Watch& watch);

  /// Makes a hole, unless the file is shared. Returns whether it did. The caller has the version vacate the range.
  bool drop(Range range) const;
  /// Removes a segment's file and its sums.
  void remove(uint32_t number) const;
  void remove_sums(uint32_t number) const;
  void sync() const;

 private:
  using ComingSums = std::shared_future<Sums>;

  File open(const Piece& piece) const;
  void unshare_partial_segments() const;
  void receive(Range range, MutableBytes out, const ComingSums& sums, const Watch& watch);
  /// All who ask while one has them get the same. They come from the disk, or meanwhile from the remote.
  std::shared_ptr<ComingSums> sums_of(uint32_t number, const Watch& watch);
  Sums load_sums(uint32_t number, const Watch& watch);
  Sums fetch_sums(const Piece& piece, const Watch& watch);
  [[noreturn]] void fail_missing(const Location& location, const std::string& object, const Watch& watch) const;

  Disk& disk_;
  Store& store_;
  const std::shared_ptr<Version> version_;
  const std::shared_ptr<const Manifest> manifest_;
  const std::function<Location()> locate_;

  std::atomic<uint64_t> received_bytes_ = 0;
  std::mutex mutex_;
  std::map<uint32_t, std::weak_ptr<ComingSums>> sums_;
};

}  // namespace tensorstash::daemon
