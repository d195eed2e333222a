#include "daemon/remote/copy.h"

#include <algorithm>
#include <set>

#include "codec/fail.h"

namespace tensorstash::daemon {
namespace {

/// What one read holds on the disk at a time.
constexpr size_t elements_at_once = 4096;
constexpr uint64_t bytes_at_once = 64 * limits::MiB;
/// How long one element waits for the room that other reads hold.
constexpr std::chrono::seconds room_patience{10};
constexpr std::chrono::milliseconds room_known_for{250};
/// After this many, a reader is not just having a look, and the rest is fetched if it fits.
constexpr uint64_t misses_to_fill = 32;
/// But only this many times as much as is read, so that a look at one batch costs no more than a few.
constexpr uint64_t filled_per_byte_read = 16;
constexpr uint64_t read_ahead_bytes = 16 * limits::MiB;
/// A checksum and the longest varint.
constexpr uint64_t entry_header_bytes = 14;

}  // namespace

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
  std::vector<Range> ranges;
  for (const uint32_t piece : pieces) {
    const Manifest::Segment& segment = manifest().segments(static_cast<int>(piece - index_piece_count(manifest())));
    if (is_closed(segment)) ranges.push_back({piece, segment.records_end(), segment.definitions_end()});
  }
  ranges.insert(ranges.end(), records.begin(), records.end());
  return ranges;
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
  size_t count = std::min(indices.size(), elements_at_once);
  if (const auto claim = std::make_shared<Blocks::Claim>(blocks_); claim->add_whole()) return {count, claim};
  const uint64_t element_bytes =
      std::max(version()->disk_bytes() / std::max<uint64_t>(manifest().length(), 1), block_bytes);
  blocks_->allow_filling(filled_per_byte_read * count * element_bytes);
  for (std::optional<Clock::time_point> deadline; true; count = (count + 3) / 4) {
    try {
      return fetch_up_to(indices.first(count), watch);
    } catch (const Error& error) {
      if (error.code() != Code::resource_exhausted) throw;
      if (count > 1) continue;
      // Once more in any case, since the others may have just finished.
      if (deadline && (!blocks_->is_in_use() || Clock::now() > *deadline)) throw;
    }
    if (!deadline) deadline = Clock::now() + room_patience;
    watch.sleep(watch_interval);
  }
}

Copy::Fetched Copy::fetch_up_to(std::span<const uint64_t> indices, const Watch& watch) {
  const auto claim = std::make_shared<Blocks::Claim>(blocks_);
  const std::shared_ptr<MappedVersion> reader = mapped();
  const std::vector<Range> entries = entries_of(indices);
  // If even their entries are unknown, the filling need not wait for those.
  const bool lacks_entries = !blocks_->expects(entries);
  claim->add(entries);
  if (lacks_entries) fill_if_worth_it(indices.size());
  claim->wait(watch);

  std::vector<Range> records = records_of(indices, *reader);
  size_t count = 0;
  for (uint64_t bytes = 0; count < records.size() && bytes < bytes_at_once; ++count) {
    bytes += std::max(records[count].size(), block_bytes);
  }
  records.resize(count);
  const bool is_in_order = next_in_order_.exchange(indices[count - 1] + 1) == indices[0] && indices[0] != 0;
  const Range last = records.back();
  records = with_definitions(std::move(records));
  const bool is_miss = !blocks_->expects(records);
  fill_if_worth_it(is_miss && !lacks_entries ? count : 0);
  claim->add(records);
  if (is_miss && is_in_order && last.size() > 0) {
    const Range ahead{last.piece, last.end, last.end + std::min(read_ahead_bytes, version()->occupied_bytes())};
    blocks_->prefetch({&ahead, 1}, room());
  }
  claim->wait(watch);
  claim->add(rests_of(indices.first(count), *reader));
  claim->wait(watch);
  return {count, claim};
}

/// Readers alone may never make a copy whole, since not every block has a record.
void Copy::fill_if_worth_it(uint64_t misses) {
  misses_ += misses;
  if (misses_ < misses_to_fill && !blocks_->expects_nearly_all()) return;
  misses_ = 0;
  // A copy also has sums, which take an 8,000th.
  const uint64_t bytes = version()->disk_bytes();
  if (room() >= bytes + bytes / 1024 + block_bytes) blocks_->fill();
}

/// Asking counts the whole store.
uint64_t Copy::room() {
  if (const Clock::time_point now = Clock::now(); now >= room_known_until_.load()) {
    room_ = space_.room_for(*version());
    room_known_until_ = now + room_known_for;
  }
  return room_;
}

void Copy::prefetch(std::span<const uint64_t> indices, const Watch& watch) {
  if (blocks_->is_whole()) return;
  // A reader who says what it will need may need only a share.
  misses_ = 0;
  blocks_->stop_filling();
  const std::shared_ptr<MappedVersion> reader = mapped();
  Blocks::Claim claim(blocks_);
  claim.add(entries_of(indices));
  // If it needs all, the fetching need not wait for their entries.
  if (indices.size() >= manifest().length()) {
    blocks_->allow_filling(version()->disk_bytes());
    fill_if_worth_it(misses_to_fill);
  }
  claim.wait(watch);
  blocks_->prefetch(with_definitions(records_of(indices, *reader)), room());
}

std::shared_ptr<Blocks::Claim> Copy::fetch_segment(uint32_t position, bool all, const Watch& watch) {
  auto claim = std::make_shared<Blocks::Claim>(blocks_);
  if (position >= static_cast<uint32_t>(manifest().segments_size())) return claim;
  const uint32_t number = index_piece_count(manifest()) + position;
  const Piece piece = blocks_->files().piece(number);
  // The last byte at least, so that the file is there.
  const uint64_t begin = all ? 0 : std::min(piece.segment->records_end(), piece.size - 1);
  const Range range{number, begin, all ? piece.size : std::max(piece.segment->definitions_end(), begin + 1)};
  claim->add({&range, 1});
  claim->wait(watch);
  return claim;
}

Range Copy::contents_of(uint32_t position) const {
  const Manifest::Segment& segment = manifest().segments(static_cast<int>(position));
  return {index_piece_count(manifest()) + position, segment.definitions_end(), size_on_disk(segment)};
}

/// The tables of contents are fetched together, but claimed one by one, since there may not be room for all.
std::vector<uint64_t> Copy::stored_order(std::span<const uint64_t> runs, uint64_t count_max, const Watch& watch) {
  const std::shared_ptr<MappedVersion> reader = mapped();
  std::optional<Blocks::Claim> claim;
  const auto hint = [&](std::span<const uint32_t> positions) {
    std::vector<Range> ranges;
    for (const uint32_t position : positions) ranges.push_back(contents_of(position));
    blocks_->prefetch(ranges, room());
  };
  const auto await = [&](const std::vector<Range>& ranges) {
    claim.emplace(blocks_).add(ranges);
    claim->wait(watch);
  };
  return version()->stored_order(runs, count_max,
                                 {hint, [&](uint32_t position) { await({contents_of(position)}); },
                                  [&](std::span<const uint64_t> indices) { await(entries_of(indices)); }});
}

std::shared_ptr<Blocks::Claim> Copy::fetch_all(const Watch& watch) {
  std::vector<Range> ranges;
  for (uint32_t number = 0; number < piece_count(manifest()); ++number) {
    ranges.push_back({number, 0, blocks_->files().piece(number).size});
  }
  if (blocks_->is_whole()) blocks_->distrust();
  auto claim = std::make_shared<Blocks::Claim>(blocks_);
  claim->add(ranges, Blocks::Need::soon);
  claim->wait(watch);
  return claim;
}

}  // namespace tensorstash::daemon
