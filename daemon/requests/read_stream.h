#pragma once

#include <memory>

#include "codec/protocol.pb.h"
#include "system/mapped_version.h"

namespace tensorstash::daemon {

/// Answers one Read request, a bounded frame at a time, with records as they are stored or decoded.
class ReadStream {
 public:
  /// Some of a read-through copy's elements, which stay on the disk as long as `pin` lives.
  struct Fetched {
    size_t count = 0;
    std::shared_ptr<const void> pin;
    bool copy_is_whole = false;
  };
  /// Fetches at least the first of the indices.
  using Fetch = std::function<Fetched(std::span<const uint64_t>)>;

  /// `request` must outlive it. Without `fetch`, all of the version is on the disk.
  ReadStream(std::shared_ptr<MappedVersion> version, const wire::Request::Read& request, Fetch fetch = {});

  /// If so, call `fetch`, which may wait for the remote, before the next `send`.
  bool needs_fetch() const { return fetched_.count == 0 && !indices_.empty() && has_sent_records(); }
  void fetch();

  /// Takes what it can without waiting, and returns how many bytes that was.
  using Sink = std::function<size_t(std::span<const Bytes>)>;

  /// Gives frames to `sink` until it falls behind or a turn is over, and leaves in `unsent` what it did not take.
  /// Returns whether that includes the end of the reply. May wait for the disk.
  bool send(const Sink& sink, Buffer& unsent);

 private:
  /// A large chunk, which goes from its mapping to the socket with no copy in between.
  struct Borrowed {
    /// Where it belongs among the frame's other bytes.
    size_t position = 0;
    Bytes bytes;
  };

  bool has_sent_records() const { return next_record_ == records_.records().size() && next_chunk_ == end_chunk_; }
  bool make_frame(Buffer& out);
  bool hand_over(const Sink& sink, Buffer& frame) const;
  bool load_records();
  void put_head(const RecordSet::Record& record, Buffer& out);
  void put_chunk(const RecordSet::Chunk& chunk, Buffer& out);

  std::shared_ptr<MappedVersion> version_;
  bool decode_;
  Fetch fetch_;
  /// Its count is of those that have not been loaded.
  Fetched fetched_;
  Selection selection_;
  std::span<const uint64_t> indices_;

  RecordSet records_;
  HeaderWriter headers_;
  std::vector<Borrowed> borrowed_;
  size_t borrowed_bytes_ = 0;
  size_t next_record_ = 0;
  size_t next_chunk_ = 0;
  /// Where the chunks of the last record that was begun end.
  size_t end_chunk_ = 0;
};

}  // namespace tensorstash::daemon
