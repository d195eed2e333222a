#pragma once

#include "daemon/remote/location.h"
#include "daemon/store/counters.h"
#include "daemon/store/version.h"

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
  /// Hashes.
  uint64_t job = 0;
  uint64_t host = 0;
  std::string key;
};

/// The parts in the remote of one dataset that is being filled.
class Parts {
 public:
  /// For a build of `count` parts, and for a fill with a length.
  Parts(Location location, const std::string& build_key, uint32_t count);
  Parts(Location location, uint64_t length);

  const Location& location() const { return location_; }
  bool is_build() const { return !build_key_.empty(); }
  /// How many parts or elements make it complete, and how many of those there are at most.
  uint64_t needed() const { return needed_; }
  uint64_t offered(const std::vector<PartName>& names) const;

  /// In order of slot, and the fullest for each.
  std::vector<PartName> list(const Watch& watch) const;
  void add(PartName name, const Part& part, const Watch& watch) const;
  void remove_all(const Watch& watch) const;
  /// Removes what a job has left of other builds as this part.
  void remove_other_builds(uint64_t job, uint64_t slot, const Watch& watch) const;
  /// Whether a job has also left parts of another build.
  bool has_other_build(uint64_t job, const Watch& watch) const { return !other_builds(job, watch).empty(); }

  // In join.cc.

  /// Visits the parts in order. Returns false if one has gone, so that the list is out of date.
  bool for_each(std::span<const PartName> names, const Watch& watch,
                const std::function<void(size_t, const Part&)>& visit) const;
  /// Makes and uploads the index, and gives the manifest that is to be published, unless an element is missing.
  std::optional<Manifest> join(const std::vector<PartName>& names, Counters& counters, const Watch& watch) const;

 private:
  std::vector<PartName> list_in(const std::string& folder, const Watch& watch) const;

  std::vector<PartName> other_builds(uint64_t job, const Watch& watch) const;

  Location location_;
  std::string build_key_;
  uint64_t needed_;
  std::string folder_;
};

/// Marks a filling version as a host's part. It is a file in the version's folder.
struct PartNote {
  static std::optional<PartNote> of(const Version& version);
  void save(Disk& disk, const Version& version) const;
  /// Whether `published` is what the fill that `version` is a part of has come to.
  static bool is_joined(const Version& version, const Manifest& published);

  /// The id of what the remote had when the fill began, if anything.
  std::string replaces;
};

}  // namespace tensorstash::daemon
