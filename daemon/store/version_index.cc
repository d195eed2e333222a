// A version's index: checking, rebuilding and leasing it.

#include <spdlog/spdlog.h>

#include "codec/error.h"
#include "daemon/store/ids.h"
#include "daemon/store/index_file.h"
#include "daemon/store/lease.h"
#include "daemon/store/segment_file.h"
#include "daemon/store/version.h"

namespace tensorstash::daemon {
namespace {

/// Call it before `index` gets the element, whose earlier record then no longer counts.
void count(uint64_t element, size_t segment, IndexWriter& index, Version::Census& census) {
  if (census.elements.contains(element)) {
    index.write_out();
    --census.by_segment.at(read_index_entry(index.file().fd, element).segment());
  }
  census.elements.insert(element);
  ++census.by_segment.at(segment);
}

}  // namespace

File Version::prepare_index(Census* census) {
  const std::lock_guard lock(index_mutex_);
  return reset_index(census);
}

File Version::reset_index(Census* census) {
  // Entries for elements that never became durable may be left over, so start from nothing.
  index_prepared_ = false;
  disk_.truncate(disk_.open(folder() / index_file_name), 0);
  File index = rebuild_index(*manifest(), census);
  index_prepared_ = true;
  return index;
}

Fd Version::lease(bool repair) {
  const std::lock_guard lock(index_mutex_);
  Fd index = open_index(repair);
  take_lease(index);
  return index;
}

Fd Version::open_index(bool repair) {
  const auto manifest = this->manifest();
  if (!manifest->sealed() && !index_prepared_) reset_index(nullptr);
  if (manifest->sealed() && !is_partial_copy(*manifest) && !index_is_sound(*manifest, repair)) {
    spdlog::warn("rebuilding the damaged index of {}", quote(manifest->name()));
    const File rebuilt = rebuild_index(*manifest, nullptr);
    disk_.sync(rebuilt);
    rebuilt_checksum_ = checksum_of_file(rebuilt.fd);
  }
  return open_file(index_file_name);
}

bool Version::index_is_sound(const Manifest& manifest, bool check_content) const {
  const Fd index = open_file(index_file_name);
  if (!index || index.size() != index_length(manifest) * sizeof(uint64_t)) return false;
  if (!check_content) return true;
  try {
    const uint64_t checksum = checksum_of_file(index);
    return checksum == manifest.index_checksum() || checksum == rebuilt_checksum_;
  } catch (const Error&) {
    return false;
  }
}

File Version::rebuild_index(const Manifest& manifest, Census* census) {
  // In place, since readers' leases and mappings are of this very file.
  IndexWriter index(disk_, disk_.open(folder() / index_file_name));
  const uint64_t length = index_length(manifest);
  if (census != nullptr) census->by_segment.resize(manifest.segments_size());
  for (int position = 0; position < manifest.segments_size(); ++position) {
    const Fd file = open_file(segment_file_name(manifest.segments(position).id()));
    if (!file) continue;
    uint64_t previous_head = 0;
    for_each_record(file, manifest.segments(position), [&](uint64_t element, uint64_t head) {
      if (element < length && census != nullptr) count(element, position, index, *census);
      if (element < length) index.set(element, IndexEntry(static_cast<uint32_t>(position), head, previous_head));
      previous_head = head;
    });
  }
  index.write_out();
  disk_.truncate(index.file(), length * sizeof(uint64_t));
  return disk_.open(index.file().path);
}

std::vector<bool> Version::stored(std::span<const uint64_t> indices) {
  std::vector<bool> found;
  const auto manifest = this->manifest();
  if (indices.empty() || manifest->sealed()) {
    for (const uint64_t element : indices) found.push_back(element < manifest->length());
    return found;
  }
  const std::lock_guard lock(index_mutex_);
  const Fd index = open_index(false);
  for (const uint64_t element : indices) {
    const IndexEntry entry = element < index_length(*manifest) ? read_index_entry(index, element) : IndexEntry(0);
    const auto position = static_cast<int>(entry.segment());
    found.push_back(entry.present() && position < manifest->segments_size() &&
                    entry.head() < manifest->segments(position).records_end());
  }
  return found;
}

}  // namespace tensorstash::daemon
