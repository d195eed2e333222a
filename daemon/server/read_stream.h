#pragma once

#include <memory>

#include "codec/protocol.pb.h"
#include "system/mapped_version.h"

namespace tensorstash::daemon {

/// Answers one Read request, a bounded frame at a time, with records as they are stored or decoded.
class ReadStream {
 public:
  /// `request` must outlive it.
  ReadStream(std::shared_ptr<MappedVersion> version, const wire::Request::Read& request);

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

  bool make_frame(Buffer& out);
  bool hand_over(const Sink& sink, Buffer& frame) const;
  bool load_records();
  void put_head(const RecordSet::Record& record, Buffer& out);
  void put_chunk(const RecordSet::Chunk& chunk, Buffer& out);

  const std::shared_ptr<MappedVersion> version_;
  const bool decode_;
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
