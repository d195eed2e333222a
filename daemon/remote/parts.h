#pragma once

#include "daemon/remote/location.h"
#include "daemon/store/store.h"

namespace tensorstash::daemon {

/// What one host has made of a dataset that several fill. Its segments are in the remote before it is.
struct Part {
  static Part of(const Version& version);
  /// Gives nothing if it has gone or is damaged.
  static std::optional<Part> read(const Location& location, const std::string& key, const Watch& watch);
  Buffer file() const;
  void for_each_record(int segment, const RecordVisitor& visit) const;

  Manifest manifest;
  /// The table of contents of each segment.
  std::vector<std::string> contents;
};

/// What a part's key says, so that one listing tells how far a fill has come.
struct PartName {
  /// Of a build, the part's number. Otherwise it stands for the filling version.
  uint64_t slot = 0;
  uint64_t elements = 0;
  /// The hash of the job that started the fill afresh, or 0.
  uint64_t run = 0;
  /// A hash: for a build that of the filling version, and otherwise that of the host.
  uint64_t maker = 0;
  /// Of a fill with a length: one more than the host's number in its job, or 0.
  uint32_t seat = 0;
  std::string key;
  /// As ObjectStore::Entry::modified.
  int64_t modified = 0;
};

/// What hosts fill together: a build with so many parts, or with no key a dataset with so many elements.
struct Goal {
  std::string build_key;
  uint64_t size = 0;
};

/// The parts in the remote of one fill.
class Parts {
 public:
  /// `replaces` is the id of what the name has in the remote, if anything. So a fill is over once that has changed,
  /// and what it has left is never taken for another's.
  Parts(Location location, Goal goal, std::string replaces);
  /// Of all fills.
  static std::vector<PartName> list_all(const Location& location, const Watch& watch);
  static void remove(const Location& location, const std::vector<PartName>& names, const Watch& watch);

  const Location& location() const { return location_; }
  const Goal& goal() const { return goal_; }
  const std::string& replaces() const { return replaces_; }
  bool is_build() const { return !goal_.build_key.empty(); }

  std::vector<PartName> list(const Watch& watch) const;
  /// In order of slot, and only the fullest for each.
  static std::vector<PartName> fullest(std::vector<PartName> names);
  /// How much of the goal's size they cover at most.
  uint64_t offered(const std::vector<PartName>& names) const;
  /// Returns its key.
  std::string add(const PartName& name, const Part& part, const Watch& watch) const;

  // In join.cc.

  /// Visits the parts in order. Returns false if one has gone, so that the list is out of date.
  bool for_each(std::span<const PartName> names, const Watch& watch,
                const std::function<void(size_t, const Part&)>& visit) const;
  /// Makes and uploads the index, and gives the manifest that is to be published, unless an element is missing. It
  /// holds `pieces_at_once` of the index in memory.
  std::optional<Manifest> join(const std::vector<PartName>& names, Counters& counters, const Watch& watch,
                               uint32_t pieces_at_once = 4) const;

 private:
  Location location_;
  Goal goal_;
  std::string replaces_;
  std::string folder_;
};

/// Marks a filling version as a host's part. It is a file in the version's folder, and passes to the joined dataset.
struct PartNote {
  static std::optional<PartNote> of(const Version& version);
  void save(Disk& disk, const Version& version) const;
  static void remove(Disk& disk, const Version& version);
  /// Whether `published` is what the fill that `version` is a part of has come to.
  bool is_joined(const Version& version, const Published& published) const;

  std::string remote;
  /// As for Parts and PartName.
  std::string replaces;
  uint64_t run = 0;
  /// The part's key, once it is in the remote.
  std::string sent_as;
  /// When this host's writers had all closed, in milliseconds since 1970 by its own clock, or 0. From then on, the fill
  /// may end at any moment.
  int64_t closed_ms = 0;
  /// Whether this host has made a part in the same run before. Other hosts may then be done with theirs for good.
  bool is_repeated = false;
};

/// Deletes a filling version, unless it has a live writer.
void discard_part(Store& store, const std::shared_ptr<Version>& part);

}  // namespace tensorstash::daemon
