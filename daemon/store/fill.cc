#include "daemon/store/fill.h"

#include <algorithm>
#include <ctime>

#include "codec/fail.h"
#include "system/random.h"

namespace tensorstash::daemon {

Fill::Fill(Disk& disk, std::shared_ptr<Version> version) : Fill(disk, std::move(version), {}) {}

Fill::Fill(Disk& disk, std::shared_ptr<Version> version, Version::Census found)
    : disk_(disk),
      version_(std::move(version)),
      manifest_(*version_->manifest()),
      summary_(Summary::parse(bytes_of(manifest_.summary()))),
      index_(disk, version_->prepare_index(manifest_.has_expected_length() ? &found : nullptr)) {
  if (!manifest_.has_expected_length()) return;
  // Counted afresh, so that an element that damage has cost shows as missing, and counts once when it is put again.
  present_ = std::move(found.elements);
  manifest_.set_length(present_.size());
  for (int i = 0; i < manifest_.segments_size(); ++i)
    manifest_.mutable_segments(i)->set_elements(found.by_segment.at(i));
}

bool Fill::is_complete() const {
  return manifest_.has_expected_length() && manifest_.length() == manifest_.expected_length();
}

std::vector<uint64_t> Fill::missing_runs() const { return present_.gaps(manifest_.expected_length()); }

bool Fill::claim(WriterId writer, const wire::Request::Claim& request, wire::Reply& reply) {
  drop_claims(writer);
  bool needs_commit = false;
  for (const uint64_t index : request.indices()) {
    if (present_.contains(index)) {
      reply.add_states(wire::Reply::DONE);
      needs_commit = needs_commit || uncommitted_.contains(index);
    } else {
      reply.add_states(claims_.try_emplace(index, writer).second ? wire::Reply::YOURS : wire::Reply::PENDING);
    }
  }
  // One from each of as many equal parts.
  const uint64_t samples = std::min<uint64_t>(request.samples(), present_.size());
  for (uint64_t part = 0; part < samples; ++part) {
    const uint64_t first = present_.size() * part / samples;
    reply.add_samples(present_.at(first + random_bits() % (present_.size() * (part + 1) / samples - first)));
  }
  reply.set_all_claimed(present_.size() + claims_.size() >= manifest_.expected_length());
  return needs_commit || (samples > 0 && dirty_);
}

void Fill::drop_claims(WriterId writer) {
  std::erase_if(claims_, [writer](const auto& claim) { return claim.second == writer; });
}

uint64_t Fill::append(WriterId writer, Frame& frame, uint64_t spare_bytes) {
  const uint64_t charged = frame.stored_bytes();
  const bool has_any = !manifest_.has_expected_length() || drop_duplicates(writer, frame);
  version_->vacate(charged - (has_any ? std::min(charged, frame.stored_bytes()) : 0));
  if (!has_any) return 0;
  SegmentWriter& segment = segment_for(writer, frame.catalog);
  segment.set_spare_bytes(spare_bytes);
  const auto placed = [this](uint64_t index, IndexEntry entry) {
    index_.set(index, entry);
    if (manifest_.has_expected_length()) present_.insert(index);
    if (!manifest_.cache_key().empty()) uncommitted_.insert(index);
    claims_.erase(index);
    manifest_.set_length(manifest_.length() + 1);
    dirty_ = true;
  };
  const uint64_t defined = segment.definitions_bytes();
  segment.append(frame.encoded, placed, summary_);
  // Which definitions are new is known only now. Each is stored twice.
  return 2 * (segment.definitions_bytes() - defined);
}

/// The first value at an index wins, and the others leave no trace. Returns whether anything is left to append.
bool Fill::drop_duplicates(WriterId writer, Frame& frame) {
  std::vector<RawFrame::Element>& elements = frame.raw.elements;
  const size_t dropped = std::erase_if(elements, [this](const RawFrame::Element& element) {
    const bool taken = present_.contains(element.index);
    if (element.whole()) present_.insert(element.index);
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

void Fill::move_to_new_segments() {
  for (auto& [writer, segment] : segments_) segment.mark_full();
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
  uncommitted_ = {};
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
