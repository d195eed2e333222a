#pragma once

#include <map>
#include <memory>
#include <unordered_map>
#include <vector>

#include "codec/protocol.pb.h"
#include "daemon/store/index_file.h"
#include "daemon/store/index_set.h"
#include "daemon/store/segment_writer.h"
#include "daemon/store/version.h"

namespace tensorstash::daemon {

/// A frame on its way into a segment.
struct Frame {
  Buffer payload;
  RawFrame raw;
  std::shared_ptr<Catalog> catalog;
  EncodedFrame encoded;

  /// About what it adds to the files: each record is also in the index and in a table of contents.
  uint64_t stored_bytes() const { return encoded.bytes.size() + encoded.records.size() * (sizeof(uint64_t) + 2); }
};

/// A filling version while it has writers: their open segments, and what is not durable yet. Not thread-safe.
/// After any method has thrown it may only be destroyed, which falls back to the last commit.
class Fill {
 public:
  /// Tells writers apart. Each has segments of its own.
  using WriterId = uint64_t;

  Fill(Disk& disk, std::shared_ptr<Version> version);
  ~Fill() { version_->count_occupied(); }

  const std::shared_ptr<Version>& version() const { return version_; }
  /// What the next commit will save.
  Manifest& manifest() { return manifest_; }
  bool is_dirty() const { return dirty_; }
  /// Whether it has a fixed length, and every index is there.
  bool is_complete() const;
  /// Pairs of a first index and a count.
  std::vector<uint64_t> missing_runs() const;

  /// Answers a cache's writer. Returns whether the answer names elements that are not durable until the next commit.
  bool claim(WriterId writer, const wire::Request::Claim& request, wire::Reply& reply);
  void drop_claims(WriterId writer);

  /// `spare_bytes` is how much room there is to spare. Returns how much it stored beyond the frame's `stored_bytes`.
  uint64_t append(WriterId writer, Frame& frame, uint64_t spare_bytes);
  /// Closes the writer's segment.
  void leave(WriterId writer);
  /// Sees that no further element goes into a file that exists now.
  void move_to_new_segments();
  /// Makes all that every writer has appended durable.
  void commit();
  void seal();

 private:
  Fill(Disk& disk, std::shared_ptr<Version> version, Version::Census found);

  bool drop_duplicates(WriterId writer, Frame& frame);
  SegmentWriter& segment_for(WriterId writer, const std::shared_ptr<Catalog>& catalog);

  Disk& disk_;
  const std::shared_ptr<Version> version_;
  Manifest manifest_;
  Summary summary_;
  /// For a fixed length only.
  IndexSet present_;
  /// For a cache only.
  IndexSet uncommitted_;
  std::unordered_map<uint64_t, WriterId> claims_;
  IndexWriter index_;
  std::map<WriterId, SegmentWriter> segments_;
  bool dirty_ = false;
  bool has_new_files_ = true;
};

}  // namespace tensorstash::daemon
