#pragma once

#include <optional>
#include <string>
#include <vector>

#include "codec/checks.h"
#include "codec/compressor.h"
#include "codec/summary.h"

namespace tensorstash {

/// What someone other than the owner may do with a dataset.
struct Grant {
  enum class To : uint8_t { everyone, user, group };
  /// To write is also to read, add and replace, but not to delete or share.
  enum class Access : uint8_t { none, read, write };

  To to = To::everyone;
  /// A user's or group's name or number, on the daemon's host.
  std::string who;
  Access access = Access::read;
};

struct TokenInfo {
  std::string name;
  std::string user;
  bool write = false;
  /// Seconds since 1970.
  int64_t created = 0;
};

/// One version of a dataset.
struct DatasetInfo {
  std::string name;
  std::string version;
  /// Otherwise it is still filling, and the figures are of what is durable.
  bool sealed = false;
  uint64_t length = 0;
  /// What a writer with a fixed length is to reach.
  std::optional<uint64_t> expected_length;
  uint64_t raw_bytes = 0;
  /// All of the version's files.
  uint64_t disk_bytes = 0;
  uint64_t segments = 0;
  /// What the last writer used.
  Codec codec = Codec::snappy;
  /// As the writer gave it; Python stores JSON.
  std::string metadata;
  /// Seconds since 1970.
  int64_t modified = 0;
  /// Empty in a listing, as is the metadata.
  Summary summary;
  /// Set for a cache, which is evictable. One name may have many.
  std::string cache_key;
  /// What went into a cache's or a build's key. Empty in a listing.
  std::string origin;
  /// Of a build: the last one that was saved.
  uint64_t checkpoint = 0;
  /// The sparse checks, and the share of elements that writers check. Empty in a listing.
  std::vector<SparseCheck> checks;
  uint32_t check_percent = 0;
  std::string owner;
  /// Whether the owner is the caller.
  bool own = false;
  std::vector<Grant> shared;
  /// Whether it is read through from the remote, rather than kept here.
  bool from_remote = false;
  /// What it takes of the daemon's disk.
  uint64_t local_bytes = 0;
  /// Of an open dataset that is read through: how much of it the daemon's disk could hold.
  uint64_t room_bytes = 0;
  /// Whether its elements may be stored in another order than that of their indices.
  bool unordered = false;
};

/// How far a version has come.
struct Progress {
  /// As in a listing.
  DatasetInfo info;
  /// Whether more can be expected.
  bool writing = false;
  /// For each index that was asked about, whether its element is there and durable.
  std::vector<bool> stored;
};

struct Verification {
  struct BadElement {
    uint64_t index = 0;
    std::string problem;
  };
  std::vector<BadElement> bad_elements;
  /// Damage that costs no element by itself, such as one bad copy of something that is stored twice.
  std::vector<std::string> bad_files;

  bool ok() const { return bad_elements.empty() && bad_files.empty(); }
};

}  // namespace tensorstash
