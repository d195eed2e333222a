#include "daemon/store/fill.h"

#include <algorithm>
#include <ctime>

#include "codec/fail.h"

namespace tensorstash::daemon {

Fill::Fill(Disk& disk, std::shared_ptr<Version> version)
    : disk_(disk),
      version_(std::move(version)),
      manifest_(*version_->manifest()),
      summary_(Summary::parse(bytes_of(manifest_.summary()))),
      index_(disk, version_->prepare_index()) {
  if (!manifest_.has_expected_length()) return;
  present_.resize(manifest_.expected_length());
  if (manifest_.length() == 0) return;
  // Counted afresh, so that an element that damage has cost shows as missing and can be put again.
  uint64_t length = 0;
  for_each_block(index_.file().fd, [&](uint64_t offset, Bytes block) {
    for (size_t i = 0; i < block.size(); i += sizeof(uint64_t)) {
      if (!IndexEntry(load<uint64_t>(&block[i])).present()) continue;
      present_[(offset + i) / sizeof(uint64_t)] = true;
      ++length;
    }
  });
  manifest_.set_length(length);
}

bool Fill::is_complete() const {
  return manifest_.has_expected_length() && manifest_.length() == manifest_.expected_length();
}

std::vector<uint64_t> Fill::missing_runs() const {
  std::vector<uint64_t> runs;
  for (auto first = std::find(present_.begin(), present_.end(), false); first != present_.end();) {
    const auto end = std::find(first, present_.end(), true);
    runs.push_back(static_cast<uint64_t>(first - present_.begin()));
    runs.push_back(static_cast<uint64_t>(end - first));
    first = std::find(end, present_.end(), false);
  }
  return runs;
}

void Fill::append(WriterId writer, Frame& frame) {
  if (manifest_.has_expected_length() && !drop_duplicates(writer, frame)) return;
  segment_for(writer, frame.catalog)
      .append(
          frame.encoded,
          [this](uint64_t index, IndexEntry entry) {
            index_.set(index, entry);
            if (!present_.empty()) present_[index] = true;
            manifest_.set_length(manifest_.length() + 1);
            dirty_ = true;
          },
          summary_);
}

/// The first value at an index wins, and the others leave no trace. Returns whether anything is left to append.
bool Fill::drop_duplicates(WriterId writer, Frame& frame) {
  std::vector<RawFrame::Element>& elements = frame.raw.elements;
  const size_t dropped = std::erase_if(elements, [this](const RawFrame::Element& element) {
    const bool taken = present_[element.index];
    if (element.whole()) present_[element.index] = true;
    return taken;
  });
  if (elements.empty()) {
    if (const auto found = segments_.find(writer); found != segments_.end()) found->second.drop_unfinished();
    return false;
  }
  if (dropped > 0) encode_frame(frame.raw, *frame.catalog, frame.encoded);
  return true;
}

SegmentWriter& Fill::segment_for(WriterId writer, const std::shared_ptr<Catalog>& catalog) {
  if (const auto found = segments_.find(writer); found != segments_.end() && found->second.takes(*catalog)) {
    return found->second;
  }
  leave(writer);
  const auto position = static_cast<uint32_t>(manifest_.segments_size());
  if (position == IndexEntry::segments_max) {
    fail(Code::out_of_range, "a dataset may have at most {} segments", IndexEntry::segments_max);
  }
  manifest_.add_segments();
  has_new_files_ = true;
  return segments_.try_emplace(writer, disk_, version_->folder(), position, catalog).first->second;
}

void Fill::leave(WriterId writer) {
  const auto found = segments_.find(writer);
  if (found == segments_.end()) return;
  found->second.close();
  *manifest_.mutable_segments(static_cast<int>(found->second.position())) = found->second.describe();
  segments_.erase(found);
  dirty_ = true;
}

void Fill::commit() {
  index_.write_out();
  for (auto& [writer, segment] : segments_) {
    segment.sync();
    *manifest_.mutable_segments(static_cast<int>(segment.position())) = segment.describe();
  }
  if (has_new_files_) disk_.sync_folder(version_->folder());
  has_new_files_ = false;

  Buffer summary;
  summary_.serialize(summary);
  manifest_.set_summary(std::string(text_of(summary.bytes())));
  manifest_.set_raw_bytes(summary_.total_raw_bytes());
  manifest_.set_modified(std::time(nullptr));
  version_->save(manifest_);
  dirty_ = false;
}

void Fill::seal() {
  while (!segments_.empty()) leave(segments_.begin()->first);
  index_.write_out();
  disk_.sync(index_.file());
  manifest_.set_index_checksum(checksum_of_file(index_.file().fd));
  manifest_.set_sealed(true);
  commit();
}

}  // namespace tensorstash::daemon
