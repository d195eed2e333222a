#include "daemon/store/manifest_file.h"

#include <fcntl.h>

#include <array>

#include "codec/compressor.h"
#include "codec/limits.h"
#include "codec/segment_format.h"

namespace tensorstash::daemon {
namespace {

constexpr std::array<const char*, 2> copy_names = {"manifest", "manifest.copy"};

std::optional<Manifest> load_copy(const Path& path) try {
  return parse_manifest(bytes_of(Fd::open(path, O_RDONLY).read_all()));
} catch (const Error& error) {
  if (error.code() == Code::unimplemented || error.code() == Code::resource_exhausted) throw;
  return std::nullopt;
}

}  // namespace

void save_manifest(Disk& disk, const Path& folder, const Manifest& manifest) {
  const Buffer file = wrap_file(bytes_of(manifest.SerializeAsString()));
  std::array<Path, copy_names.size()> staged;
  for (size_t i = 0; i < staged.size(); ++i) staged[i] = disk.stage(folder / copy_names[i], file.bytes());
  for (size_t i = 0; i < staged.size(); ++i) disk.rename(staged[i], folder / copy_names[i]);
  disk.sync_folder(folder);
}

LoadedManifest load_manifest(const Path& folder) {
  std::optional<Manifest> first = load_copy(folder / copy_names[0]);
  std::optional<Manifest> second = load_copy(folder / copy_names[1]);
  if (!first || !second) return {first ? std::move(first) : std::move(second), false};
  const bool agree = first->generation() == second->generation();
  return {first->generation() >= second->generation() ? std::move(first) : std::move(second), agree};
}

uint64_t disk_bytes_of(const Manifest& manifest) {
  uint64_t bytes = copy_names.size() * manifest.ByteSizeLong() + index_length(manifest) * sizeof(uint64_t);
  for (const Manifest::Segment& segment : manifest.segments()) bytes += size_on_disk(segment);
  return bytes;
}

std::optional<Manifest> parse_manifest(Bytes file) {
  const std::optional<Bytes> content = unwrap_file(file);
  Manifest manifest;
  if (!content || !manifest.ParseFromArray(content->data(), static_cast<int>(content->size()))) return std::nullopt;
  bool sensible = index_length(manifest) <= limits::elements && manifest.length() <= index_length(manifest) &&
                  manifest.codec() <= static_cast<uint8_t>(Codec::zstd) &&
                  static_cast<size_t>(manifest.segments_size()) <= IndexEntry::segments_max;
  for (const Manifest::Segment& segment : manifest.segments()) {
    const bool ordered =
        segment.records_end() <= segment.definitions_end() && segment.definitions_end() < segment.size();
    sensible = sensible && (!is_closed(segment) || ordered);
  }
  return sensible ? std::optional(std::move(manifest)) : std::nullopt;
}

}  // namespace tensorstash::daemon
