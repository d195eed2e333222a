#pragma once

#include <memory>
#include <span>
#include <string>

#include "client/info.h"
#include "client/read_tally.h"
#include "client/stash.h"
#include "codec/record_set.h"

namespace tensorstash {

/// Where one version's records come from: one kind for each ReadPath. Thread-safe and fork-safe.
class Source {
 public:
  /// Opens the sealed version of `name`, or exactly `version` if that is not empty, even if it is filling.
  static std::shared_ptr<Source> open(const std::shared_ptr<Channel>& channel, ReadPath path, const std::string& name,
                                      const std::string& version);
  virtual ~Source() = default;

  const DatasetInfo& info() const { return info_; }
  Channel& channel() const { return *channel_; }
  ReadTally& tally() { return tally_; }

  /// Resets `records` and adds the elements to it. Call it, and decode them, under a MappedReads.
  virtual void fetch(std::span<const uint64_t> indices, const Selection& selection, RecordSet& records) = 0;
  /// After a DataLoss: has the daemon repair the index, and forgets what was mapped, so that a second try is worth it.
  virtual void recover() = 0;
  /// How many batches a loader must have under way to keep every thread busy.
  virtual unsigned batches_ahead_min() const { return 1; }

  /// Has the daemon start fetching these elements, in this order, if they are only in the remote. It does not wait.
  void prefetch(std::span<const uint64_t> indices) const;
  /// The indices of the elements at these positions of the order in which they are stored. That is the same on every
  /// host, and differs from their own order only if they were put with a length.
  std::vector<uint64_t> stored_order(std::vector<uint64_t> positions) const;

 protected:
  Source(std::shared_ptr<Channel> channel, DatasetInfo info) : channel_(std::move(channel)), info_(std::move(info)) {}

 private:
  const std::shared_ptr<Channel> channel_;
  const DatasetInfo info_;
  ReadTally tally_{*channel_, info_.version};
};

}  // namespace tensorstash
