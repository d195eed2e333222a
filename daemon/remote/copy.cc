#include "daemon/remote/copy.h"

#include <algorithm>

#include "codec/fail.h"
#include "daemon/store/ids.h"

namespace tensorstash::daemon {
namespace {

/// What one read holds on the disk at a time.
constexpr size_t elements_at_once = 4096;
constexpr uint64_t bytes_at_once = 64 * limits::MiB;
/// After this many, a reader is not just having a look, and all is fetched if it fits.
constexpr uint64_t misses_to_fill = 32;
constexpr uint64_t read_ahead_bytes = 16 * limits::MiB;
/// A checksum and the longest varint.
constexpr uint64_t entry_header_bytes = 14;

}  // namespace

Copy::Copy(std::shared_ptr<Blocks> blocks, Space& space) : blocks_(std::move(blocks)), space_(space) {
  blocks_->on_removed = [readers = readers_](uint32_t position) {
    const std::lock_guard lock(readers->mutex);
    if (const auto mapped = readers->mapped.lock()) mapped->forget(position);
  };
}

std::shared_ptr<MappedVersion> Copy::mapped() {
  const std::lock_guard lock(readers_->mutex);
  std::shared_ptr<MappedVersion> mapped = readers_->mapped.lock();
  if (mapped) return mapped;
  misses_ = 0;
  const auto open = [held = version()->hold(), self = version()](uint32_t position) {
    return self->open_segment(position);
  };
  readers_->mapped = mapped = std::make_shared<MappedVersion>(version()->open_file(index_file_name),
                                                              manifest().length(), version()->disk_bytes(), open);
  return mapped;
}

std::vector<Range> Copy::entries_of(std::span<const uint64_t> indices) const {
  std::vector<Range> ranges;
  for (const uint64_t index : indices) {
    if (index >= manifest().length()) continue;
    const uint64_t offset = index * sizeof(uint64_t) % index_piece_bytes;
    ranges.push_back(
        {static_cast<uint32_t>(index * sizeof(uint64_t) / index_piece_bytes), offset, offset + sizeof(uint64_t)});
  }
  return ranges;
}

/// One for each index: its chunks, and a guess at its record. Empty for one that has no sensible entry.
std::vector<Range> Copy::records_of(std::span<const uint64_t> indices, MappedVersion& mapped) const {
  const MappedReads guard;
  std::vector<Range> ranges;
  for (const uint64_t index : indices) {
    const IndexEntry entry = mapped.entry_of(index);
    Range& range = ranges.emplace_back();
    if (!entry.present() || entry.segment() >= static_cast<uint32_t>(manifest().segments_size())) continue;
    const uint64_t end = manifest().segments(static_cast<int>(entry.segment())).records_end();
    if (entry.head() >= end) continue;
    const uint64_t guess = entry.reach() <= small_element_bytes ? entry.reach() : 0;
    range = {index_piece_count(manifest()) + entry.segment(), entry.head() - std::min(entry.head(), entry.reach()),
             std::min(entry.head() + entry_header_bytes + guess, end)};
  }
  return ranges;
}

std::vector<Range> Copy::with_definitions(std::vector<Range> records) const {
  std::erase_if(records, [](const Range& range) { return range.size() == 0; });
  std::set<uint32_t> pieces;
  for (const Range& range : records) pieces.insert(range.piece);
  for (const uint32_t piece : pieces) {
    const Manifest::Segment& segment = *blocks_->files().piece(piece).segment;
    if (is_closed(segment)) records.insert(records.begin(), {piece, segment.records_end(), segment.definitions_end()});
  }
  return records;
}

/// The records themselves, now that their lengths can be read.
std::vector<Range> Copy::rests_of(std::span<const uint64_t> indices, MappedVersion& mapped) const {
  const MappedReads guard;
  std::vector<Range> ranges;
  RecordSet holder;
  for (const uint64_t index : indices) {
    const IndexEntry entry = mapped.entry_of(index);
    if (!entry.present() || entry.segment() >= static_cast<uint32_t>(manifest().segments_size())) continue;
    const Bytes segment = mapped.segment_bytes(index, holder);
    const std::optional<Entry> record = Entry::at(segment.subspan(std::min<uint64_t>(entry.head(), segment.size())));
    if (record && entry.head() / block_bytes != (entry.head() + record->whole.size() - 1) / block_bytes) {
      ranges.push_back(
          {index_piece_count(manifest()) + entry.segment(), entry.head(), entry.head() + record->whole.size()});
    }
  }
  return ranges;
}

Copy::Fetched Copy::fetch(std::span<const uint64_t> indices, const Watch& watch) {
  for (size_t count = std::min(indices.size(), elements_at_once); true; count = (count + 3) / 4) {
    try {
      return fetch_up_to(indices.first(count), watch);
    } catch (const Error& error) {
      if (error.code() != Code::resource_exhausted || count == 1) throw;
    }
  }
}

Copy::Fetched Copy::fetch_up_to(std::span<const uint64_t> indices, const Watch& watch) {
  const auto claim = std::make_shared<Blocks::Claim>(blocks_);
  const std::shared_ptr<MappedVersion> reader = mapped();
  const std::vector<Range> entries = entries_of(indices);
  // If even their entries are unknown, the filling need not wait for those.
  const bool is_miss = !blocks_->expects(entries);
  if (is_miss) note_misses({}, indices.size(), reader);
  claim->add(entries);
  claim->wait(watch);

  std::vector<Range> records = records_of(indices, *reader);
  size_t count = 0;
  for (uint64_t bytes = 0; count < records.size() && bytes < bytes_at_once; ++count) bytes += records[count].size();
  records.resize(count);
  const bool is_in_order = next_in_order_.exchange(indices[count - 1] + 1) == indices[0] && indices[0] != 0;
  const Range last = records.back();
  records = with_definitions(std::move(records));
  if (!blocks_->expects(records))
    note_misses(is_in_order ? std::span(&last, 1) : std::span<const Range>(), is_miss ? 0 : count, reader);
  claim->add(std::move(records));
  claim->wait(watch);
  claim->add(rests_of(indices.first(count), *reader));
  claim->wait(watch);
  return {count, claim};
}

/// `ranges` are those after which to read ahead.
void Copy::note_misses(std::span<const Range> ranges, size_t elements, const std::shared_ptr<MappedVersion>& reader) {
  if (blocks_->is_filling()) return;
  if ((misses_ += elements) >= misses_to_fill) {
    misses_ = 0;
    if (space_.room_for(*version()) >= version()->disk_bytes()) return blocks_->fill(reader);
  }
  for (const Range& range : ranges) {
    const uint64_t ahead = std::min(read_ahead_bytes, version()->occupied_bytes() / 4);
    if (range.size() > 0) blocks_->prefetch({{range.piece, range.end, range.end + ahead}}, reader);
  }
}

void Copy::prefetch(std::span<const uint64_t> indices, const Watch& watch) {
  if (blocks_->is_whole()) return;
  const std::shared_ptr<MappedVersion> reader = mapped();
  Blocks::Claim claim(blocks_);
  claim.add(entries_of(indices));
  claim.wait(watch);
  blocks_->prefetch(with_definitions(records_of(indices, *reader)), reader);
}

std::shared_ptr<Blocks::Claim> Copy::fetch_segment(uint32_t position, bool all, const Watch& watch) {
  auto claim = std::make_shared<Blocks::Claim>(blocks_);
  if (position >= static_cast<uint32_t>(manifest().segments_size())) return claim;
  const uint32_t number = index_piece_count(manifest()) + position;
  const Piece piece = blocks_->files().piece(number);
  // The last byte at least, so that the file is there.
  const uint64_t begin = all ? 0 : std::min(piece.segment->records_end(), piece.size - 1);
  claim->add({{number, begin, all ? piece.size : std::max(piece.segment->definitions_end(), begin + 1)}});
  claim->wait(watch);
  return claim;
}

std::vector<uint64_t> Copy::stored_order(uint64_t first, uint64_t count, const Watch& watch) {
  Blocks::Claim claim(blocks_);
  const auto on_segment = [&](uint32_t position) {
    const uint32_t number = index_piece_count(manifest()) + position;
    const Piece piece = blocks_->files().piece(number);
    claim.add({{number, piece.segment->definitions_end(), piece.size}});
    claim.wait(watch);
  };
  return version()->stored_order(first, count, on_segment, [&](std::span<const uint64_t> indices) {
    claim.add(entries_of(indices));
    claim.wait(watch);
  });
}

std::shared_ptr<Blocks::Claim> Copy::fetch_all(const Watch& watch) {
  std::vector<Range> ranges;
  for (uint32_t number = 0; number < piece_count(manifest()); ++number) {
    ranges.push_back({number, 0, blocks_->files().piece(number).size});
  }
  auto claim = std::make_shared<Blocks::Claim>(blocks_);
  claim->add(std::move(ranges), Blocks::Need::soon);
  claim->wait(watch);
  return claim;
}

}  // namespace tensorstash::daemon
