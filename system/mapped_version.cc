#include "system/mapped_version.h"

#include <algorithm>
#include <array>

#include "codec/fail.h"
#include "codec/prefetch.h"
#include "system/process.h"

namespace tensorstash {
namespace {

/// Each step of finding a record misses the cache, so the steps run over this many records at a time.
constexpr size_t group_size = 32;
/// The processor drops prefetches if it is given many more lines at once than these records have.
constexpr size_t records_ahead = 6;
constexpr uint64_t prefetched_bytes_max = 1024;
/// Each takes two of the 65,530 mappings that Linux allows a process.
constexpr size_t mapped_segments_max = 16'384;

bool fits_in_memory(uint64_t bytes) {
  static const uint64_t memory_bytes = usable_memory_bytes();
  return bytes <= memory_bytes / 2;
}

/// Starts loading the first line of a record's own entry, or `all` of it.
[[gnu::always_inline]] inline void prefetch_record(Bytes segment, IndexEntry entry, bool all) {
  const uint64_t bytes = all && entry.reach() <= small_element_bytes
                             ? std::min(entry.reach(), prefetched_bytes_max) + cache_line_bytes
                             : 1;
  prefetch(segment, entry.head(), bytes);
}

}  // namespace

MappedVersion::Segment::Segment(const OpenedSegment& opened)
    : mapping(opened.file, opened.records_end),
      definitions(opened.salt, bytes_of(opened.definitions), opened.first_index) {}

MappedVersion::MappedVersion(const Fd& index, uint64_t length, uint64_t disk_bytes, SegmentOpener open_segment)
    : fits_in_memory_(fits_in_memory(disk_bytes)),
      index_(index, length * sizeof(uint64_t)),
      open_segment_(std::move(open_segment)) {
  index_.expect(fits_in_memory(index_.bytes().size()) ? Mapping::Reads::everything : Mapping::Reads::scattered);
}

void MappedVersion::add_records(std::span<const uint64_t> indices, RecordSet& records) {
  const size_t first_chunk = records.chunks().size();
  if (!fits_in_memory_) read_ahead(indices, records);
  // A small cache in front of the lock, which also keeps `records` from holding one segment many times over.
  std::array<std::pair<uint32_t, const Segment*>, 16> held{};
  std::array<uint64_t, group_size> entries;
  std::array<const Segment*, group_size> segments;
  for (; !indices.empty(); indices = indices.subspan(std::min(group_size, indices.size()))) {
    const size_t count = std::min(group_size, indices.size());
    for (size_t i = 0; i < count; ++i) entries[i] = entry_of(indices[i]).bits();
    for (size_t i = 0; i < count; ++i) {
      const IndexEntry entry(entries[i]);
      if (!entry.present()) fail(Code::data_loss, "element {} is damaged: its record cannot be found", indices[i]);
      auto& [position, segment] = held[entry.segment() % held.size()];
      if (segment == nullptr || position != entry.segment() || !segment->reaches(entry)) {
        position = entry.segment();
        segment = &hold_segment(indices[i], entry, records);
      }
      segments[i] = segment;
      prefetch_record(segment->mapping.bytes(), entry, i < records_ahead);
    }
    for (size_t i = 0; i < count; ++i) {
      if (const size_t next = i + records_ahead; next < count) {
        prefetch_record(segments[next]->mapping.bytes(), IndexEntry(entries[next]), true);
      }
      const IndexEntry entry(entries[i]);
      records.add_stored(indices[i], entry.segment(), segments[i]->mapping.bytes(), entry.head(),
                         segments[i]->definitions);
    }
  }
  if (fits_in_memory_ || records.selects_everything()) return;
  for (const RecordSet::Chunk& chunk : std::span(records.chunks()).subspan(first_chunk)) {
    if (chunk.data != nullptr) start_reading({chunk.data, chunk.size});
  }
}

void MappedVersion::forget(uint32_t position) {
  const std::lock_guard lock(mutex_);
  if (std::erase(mapped_, position) > 0) segments_[position].reset();
}

void MappedVersion::read_ahead(std::span<const uint64_t> indices, RecordSet& records) {
  for (const uint64_t index : indices) {
    const IndexEntry entry = entry_of(index);
    if (!entry.present()) continue;
    const Bytes bytes = hold_segment(index, entry, records).mapping.bytes();
    const bool looks_small = entry.reach() <= small_element_bytes;
    const uint64_t before = records.selects_everything() ? std::min(entry.reach(), entry.head()) : 0;
    const uint64_t end =
        std::min<uint64_t>(entry.head() + (looks_small ? 2 * entry.reach() : cache_line_bytes), bytes.size());
    if (entry.head() < end) start_reading(bytes.first(end).subspan(entry.head() - before));
  }
}

IndexEntry MappedVersion::entry_of(uint64_t index) const {
  const Bytes bytes = index_.bytes();
  return IndexEntry(index < bytes.size() / sizeof(uint64_t) ? load<uint64_t>(&bytes[index * sizeof(uint64_t)]) : 0);
}

const MappedVersion::Segment& MappedVersion::hold_segment(uint64_t index, IndexEntry entry, RecordSet& records) {
  const uint32_t position = entry.segment();
  const auto is_mapped = [&] {
    return position < segments_.size() && segments_[position] && segments_[position]->reaches(entry);
  };
  std::unique_lock lock(mutex_);
  if (!is_mapped()) {
    lock.unlock();
    const OpenedSegment opened = open_segment_(position);
    if (!opened.file) fail(Code::data_loss, "element {} is damaged: its segment is missing", index);
    auto segment = std::make_shared<const Segment>(opened);
    segment->mapping.expect(fits_in_memory_ ? Mapping::Reads::everything : Mapping::Reads::scattered);
    lock.lock();
    if (position >= segments_.size()) segments_.resize(position + 1);
    if (mapped_.size() == mapped_segments_max) {
      segments_[mapped_.front()].reset();
      mapped_.pop_front();
    }
    if (!segments_[position]) mapped_.push_back(position);
    if (!is_mapped()) segments_[position] = std::move(segment);
  }
  records.keep(segments_[position]);
  return *segments_[position];
}

}  // namespace tensorstash
