#include "daemon/store/index_file.h"

#include "codec/checksum.h"
#include "codec/limits.h"

namespace tensorstash::daemon {
namespace {
/// Part of the file format, since the checksum is of the blocks' hashes.
constexpr size_t hashed_bytes = 2 * limits::MiB;
}  // namespace

void IndexWriter::set(uint64_t index, IndexEntry entry) {
  const uint64_t offset = index * sizeof(uint64_t);
  if (offset != run_start_ + run_.size() || offset % hashed_bytes == 0) {
    write_out();
    run_start_ = offset;
  }
  run_.put_fixed(entry.bits());
}

void IndexWriter::write_out() {
  if (run_.empty()) return;
  disk_.write(file_, run_start_, run_.bytes());
  run_start_ += run_.size();
  run_.clear();
}

IndexEntry read_index_entry(const Fd& index, uint64_t element) {
  const std::string bits = index.read(element * sizeof(uint64_t), sizeof(uint64_t));
  return IndexEntry(bits.size() == sizeof(uint64_t) ? load<uint64_t>(bytes_of(bits).data()) : 0);
}

uint64_t extend_checksum(uint64_t checksum, Bytes more) {
  for (size_t offset = 0; offset < more.size(); offset += hashed_bytes) {
    checksum = scramble(checksum) + hash_of(more.subspan(offset, std::min(hashed_bytes, more.size() - offset)));
  }
  return checksum;
}

uint64_t checksum_of_file(const Fd& file) {
  uint64_t checksum = 0;
  for (uint64_t offset = 0, size = file.size(); offset < size; offset += hashed_bytes) {
    checksum = extend_checksum(checksum, bytes_of(file.read(offset, hashed_bytes)));
  }
  return checksum;
}

}  // namespace tensorstash::daemon
