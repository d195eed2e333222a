#include "daemon/remote/pieces.h"

#include "codec/checksum.h"
#include "codec/segment_format.h"
#include "daemon/store/ids.h"

namespace tensorstash::daemon {
namespace {

uint64_t count_of(uint64_t bytes, uint64_t unit) { return (bytes + unit - 1) / unit; }

Bytes block_at(Bytes bytes, uint64_t offset) {
  return bytes.subspan(offset, std::min(block_bytes, bytes.size() - offset));
}

}  // namespace

uint32_t index_piece_count(const Manifest& manifest) {
  return static_cast<uint32_t>(count_of(index_length(manifest) * sizeof(uint64_t), index_piece_bytes));
}

Piece piece_of(const Manifest& manifest, uint32_t number) {
  if (const uint32_t first_segment = index_piece_count(manifest); number >= first_segment) {
    const Manifest::Segment& segment = manifest.segments(static_cast<int>(number - first_segment));
    const std::string name = segment_file_name(segment.id());
    return {name, name, 0, size_on_disk(segment), &segment};
  }
  const uint64_t offset = number * index_piece_bytes;
  return {fmt::format("{}.{}.index", manifest.id(), number), index_file_name, offset,
          std::min(index_piece_bytes, index_length(manifest) * sizeof(uint64_t) - offset)};
}

std::string Sums::make(const Piece& piece, Bytes content) {
  Buffer sums;
  sums.put_fixed(hash_of(bytes_of(piece.object)));
  for (uint64_t offset = 0; offset < content.size(); offset += block_bytes) {
    sums.put_fixed(hash_of(block_at(content, offset)));
  }
  return std::string(text_of(wrap_file(sums.bytes()).bytes()));
}

std::optional<Sums> Sums::parse(const Piece& piece, std::string file) {
  const std::optional<Bytes> content = unwrap_file(bytes_of(file));
  if (!content || content->size() != (1 + count_of(piece.size, block_bytes)) * sizeof(uint64_t) ||
      load<uint64_t>(content->data()) != hash_of(bytes_of(piece.object))) {
    return std::nullopt;
  }
  Sums sums;
  sums.first_hash_ = static_cast<size_t>(content->data() - bytes_of(file).data()) + sizeof(uint64_t);
  sums.file_ = std::move(file);
  return sums;
}

bool Sums::hold_for(uint64_t offset, Bytes bytes) const {
  const uint8_t* hash = bytes_of(file_).data() + first_hash_ + offset / block_bytes * sizeof(uint64_t);
  for (uint64_t done = 0; done < bytes.size(); done += block_bytes, hash += sizeof(uint64_t)) {
    if (load<uint64_t>(hash) != hash_of(block_at(bytes, done))) return false;
  }
  return true;
}

}  // namespace tensorstash::daemon
