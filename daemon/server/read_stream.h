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

  /// Appends a data frame, and returns whether it was the last. May wait for the disk.
  bool next_frame(Buffer& out);

 private:
  bool load_records();
  void put_head(const RecordSet::Record& record, Buffer& out);
  void put_chunk(const RecordSet::Chunk& chunk, Buffer& out) const;

  const std::shared_ptr<MappedVersion> version_;
  const bool decode_;
  Selection selection_;
  std::span<const uint64_t> indices_;

  RecordSet records_;
  HeaderWriter headers_;
  size_t next_record_ = 0;
  size_t next_chunk_ = 0;
  /// Where the chunks of the last record that was begun end.
  size_t end_chunk_ = 0;
};

}  // namespace tensorstash::daemon
