// Making one dataset of the parts. No segment is fetched or changed for it.

#include <spdlog/spdlog.h>

#include <algorithm>

#include "codec/fail.h"
#include "daemon/remote/parts.h"
#include "daemon/remote/upload.h"
#include "daemon/store/ids.h"
#include "daemon/store/index_file.h"

namespace tensorstash::daemon {
namespace {

constexpr size_t reads_at_once = 16;
constexpr uint64_t piece_elements = index_piece_bytes / sizeof(uint64_t);

/// The manifest and the index of all parts together.
class Joining {
 public:
  Joining(uint64_t length, bool is_build) : is_build_(is_build) {
    manifest_.set_id(new_version_id());
    manifest_.set_length(length);
    if (!is_build) manifest_.set_expected_length(length);
  }

  void begin_window(uint64_t first, uint32_t pieces) {
    first_ = first;
    entries_.assign(std::min(manifest_.length() - first, pieces * piece_elements), 0);
  }
  uint64_t window_end() const { return first_ + entries_.size(); }
  size_t parts_seen() const { return first_segments_.size(); }

  /// Parts come for the first time in their order. `offset` is the index of a build's part's first element.
  void add(size_t number, const Part& part, uint64_t offset) {
    if (number == first_segments_.size()) adopt(part, offset);
    for (int own = 0; own < part.manifest.segments_size(); ++own) {
      const int position = first_segments_[number] + own;
      uint64_t previous_head = 0;
      part.for_each_record(own, [&](uint64_t index, uint64_t head) {
        const IndexEntry entry(position, head, std::exchange(previous_head, head));
        if (offset + index < first_ || offset + index >= window_end()) return;
        // Of two hosts' records, the later counts, as it does when an index is rebuilt.
        entries_[offset + index - first_] = entry.bits();
      });
    }
  }

  /// Returns whether every element of the window is there.
  bool end_window(const Uploader& uploader) {
    if (std::ranges::count(entries_, 0) > 0) return false;
    for (const uint64_t bits : entries_) {
      Manifest::Segment& segment = *manifest_.mutable_segments(static_cast<int>(IndexEntry(bits).segment()));
      segment.set_elements(segment.elements() + 1);
    }
    const Bytes bytes(reinterpret_cast<const uint8_t*>(entries_.data()), entries_.size() * sizeof(uint64_t));
    manifest_.set_index_checksum(extend_checksum(manifest_.index_checksum(), bytes));
    for (uint64_t offset = 0; offset < bytes.size(); offset += index_piece_bytes) {
      const Piece piece =
          piece_of(manifest_, static_cast<uint32_t>(first_ / piece_elements + offset / index_piece_bytes));
      uploader.send(piece, bytes.subspan(offset, piece.size));
    }
    return true;
  }

  Manifest finish() {
    Buffer summary;
    summary_.serialize(summary);
    manifest_.set_summary(std::string(text_of(summary.bytes())));
    manifest_.set_raw_bytes(summary_.total_raw_bytes());
    manifest_.set_modified(std::time(nullptr));
    manifest_.set_sealed(true);
    return std::move(manifest_);
  }

 private:
  void adopt(const Part& part, uint64_t offset) {
    const Manifest& own = part.manifest;
    if (first_segments_.empty()) {
      manifest_.set_name(own.name());
      manifest_.set_codec(own.codec());
      manifest_.set_origin(own.origin());
      manifest_.set_checks(own.checks());
      manifest_.set_check_percent(check_percent_of(own));
    }
    if (manifest_.metadata().empty()) manifest_.set_metadata(own.metadata());
    first_segments_.push_back(manifest_.segments_size());
    if (static_cast<size_t>(manifest_.segments_size()) + own.segments_size() > IndexEntry::segments_max) {
      fail(Code::out_of_range, "a dataset may have at most {} segments", IndexEntry::segments_max);
    }
    for (const Manifest::Segment& segment : own.segments()) {
      Manifest::Segment& added = *manifest_.add_segments() = segment;
      added.set_first_index(is_build_ ? offset : 0);
      added.clear_elements();
    }
    summary_.merge(Summary::parse(bytes_of(own.summary())));
  }

  const bool is_build_;
  Manifest manifest_;
  Summary summary_;
  std::vector<int> first_segments_;
  uint64_t first_ = 0;
  std::vector<uint64_t> entries_;
};

}  // namespace

bool Parts::for_each(std::span<const PartName> names, const Watch& watch,
                     const std::function<void(size_t, const Part&)>& visit) const {
  for (size_t first = 0; first < names.size(); first += reads_at_once) {
    std::vector<std::optional<Part>> parts(std::min(reads_at_once, names.size() - first));
    watch.in_parallel(parts.size(), reads_at_once, [&](size_t i, const Watch& each) {
      parts[i] = Part::read(location_, names[first + i].key, each);
    });
    for (size_t i = 0; i < parts.size(); ++i) {
      const std::optional<Part>& part = parts[i];
      if (!part) {
        // If it is damaged, its host can then make it again.
        spdlog::debug("{} has gone or is damaged", quote(names[first + i].key));
        location_.objects().remove(names[first + i].key, watch.attempt());
        return false;
      }
      visit(first + i, *part);
    }
  }
  return true;
}

std::optional<Manifest> Parts::join(const std::vector<PartName>& names, Counters& counters, const Watch& watch,
                                    uint32_t pieces_at_once) const {
  // Where each part starts, and the last ends. The parts of a fill with a length each span all of it.
  std::vector<uint64_t> offsets = {0};
  for (const PartName& name : names) offsets.push_back(is_build() ? offsets.back() + name.elements : 0);
  const uint64_t length = is_build() ? offsets.back() : goal_.size;
  if (length > limits::elements) fail(Code::out_of_range, "a dataset may have at most {} elements", limits::elements);

  const Uploader uploader(location_, counters, watch);
  Joining joining(length, is_build());
  do {
    const uint64_t start = joining.window_end();
    joining.begin_window(start, pieces_at_once);
    size_t first = 0;
    size_t end = names.size();
    while (is_build() && first < joining.parts_seen() && offsets[first + 1] <= start) ++first;
    while (is_build() && offsets[end - 1] > joining.window_end()) --end;
    const auto add = [&](size_t i, const Part& part) { joining.add(first + i, part, offsets[first + i]); };
    if (!for_each(std::span(names).subspan(first, end - first), watch, add) || !joining.end_window(uploader)) {
      return std::nullopt;
    }
  } while (joining.window_end() < length);
  Manifest manifest = joining.finish();
  manifest.set_build_key(goal_.build_key);
  if (!uploader.absent(manifest, 0).empty()) {
    remove(location_, list(watch), watch);
    fail(Code::data_loss, "segments of {} have been deleted from {}; run the job again", quote(manifest.name()),
         quote(location_.url()));
  }
  return manifest;
}

}  // namespace tensorstash::daemon
