#include "daemon/remote/parts.h"

#include <algorithm>
#include <cinttypes>

#include "codec/checksum.h"
#include "codec/fail.h"
#include "daemon/store/ids.h"
#include "daemon/store/segment_file.h"

namespace tensorstash::daemon {
namespace {

constexpr const char* note_file_name = "part";
constexpr std::string_view build_prefix = "build-";
constexpr unsigned removals_at_once = 16;

}  // namespace

Part Part::of(const Version& version) {
  Part part{Location::for_remote(*version.manifest())};
  for (const Manifest::Segment& segment : part.manifest.segments()) {
    Contents contents;
    if (const Fd file = version.open_file(segment_file_name(segment.id()))) {
      daemon::for_each_record(file, segment, [&](uint64_t index, uint64_t head) { contents.add(index, head); });
    }
    Buffer entry;
    contents.put({}, segment.salt(), entry);
    part.contents.emplace_back(text_of(entry.bytes()));
  }
  return part;
}

Buffer Part::file() const {
  Buffer content;
  content.put_sized(wrap_file(bytes_of(manifest.SerializeAsString())).bytes());
  for (const std::string& entry : contents) content.put_sized(bytes_of(entry));
  return wrap_file(content.bytes());
}

std::optional<Part> Part::read(const Location& location, const std::string& key, const Watch& watch) {
  const std::optional<ObjectStore::Object> object = location.objects().get(key, watch.attempt());
  const std::optional<Bytes> content = object ? unwrap_file(bytes_of(object->bytes)) : std::nullopt;
  if (!content) return std::nullopt;
  ByteReader in(*content);
  std::optional<Manifest> manifest = parse_manifest(in.sized());
  if (!manifest) return std::nullopt;
  Part part{*std::move(manifest)};
  for (int i = 0; i < part.manifest.segments_size(); ++i) part.contents.emplace_back(text_of(in.sized()));
  return part;
}

void Part::for_each_record(int segment, const RecordVisitor& visit) const {
  Contents::read(bytes_of(contents.at(segment)), manifest.segments(segment).salt(), visit);
}

Parts::Parts(Location location, const std::string& build_key, uint32_t count)
    : location_(std::move(location)),
      build_key_(build_key),
      needed_(count),
      folder_(fmt::format("{}{}{:016x}-{}/", location_.parts_folder(), build_prefix, hash_of(bytes_of(build_key)),
                          count)) {}

Parts::Parts(Location location, uint64_t length)
    : location_(std::move(location)),
      needed_(length),
      folder_(fmt::format("{}length-{}/", location_.parts_folder(), length)) {}

uint64_t Parts::offered(const std::vector<PartName>& names) const {
  uint64_t total = 0;
  for (const PartName& name : names) total += is_build() ? static_cast<uint64_t>(name.slot < needed_) : name.elements;
  return total;
}

std::vector<PartName> Parts::list_in(const std::string& folder, const Watch& watch) const {
  std::vector<PartName> names;
  for (const ObjectStore::Entry& entry : location_.objects().list(folder, watch.attempt())) {
    PartName name{.key = entry.key};
    // NOLINTNEXTLINE(cert-err34-c): a key that is not ours is passed over.
    if (std::sscanf(entry.key.c_str() + entry.key.rfind('/'), "/%" SCNx64 "-%" SCNu64 "-%" SCNx64 "-%" SCNx64,
                    &name.slot, &name.elements, &name.job, &name.host) == 4) {
      names.push_back(std::move(name));
    }
  }
  return names;
}

std::vector<PartName> Parts::list(const Watch& watch) const {
  std::vector<PartName> names = list_in(folder_, watch);
  std::ranges::sort(names, {}, [](const PartName& name) { return std::tuple(name.slot, ~name.elements, name.key); });
  names.erase(std::ranges::unique(names, {}, &PartName::slot).begin(), names.end());
  return names;
}

void Parts::add(PartName name, const Part& part, const Watch& watch) const {
  name.key = fmt::format("{}{:x}-{}-{:016x}-{:016x}", folder_, name.slot, name.elements, name.job, name.host);
  location_.objects().put(name.key, part.file().bytes(), watch.attempt());
}

void Parts::remove_all(const Watch& watch) const {
  const std::vector<PartName> names = list_in(folder_, watch);
  watch.in_parallel(names.size(), removals_at_once,
                    [&](size_t i, const Watch& each) { location_.objects().remove(names[i].key, each.attempt()); });
}

std::vector<PartName> Parts::other_builds(uint64_t job, const Watch& watch) const {
  std::vector<PartName> names = list_in(location_.parts_folder(), watch);
  const std::string builds = location_.parts_folder() + std::string(build_prefix);
  // With another count, it was another run.
  const std::string count = fmt::format("-{}/", needed_);
  std::erase_if(names, [&](const PartName& name) {
    return name.job != job || name.key.starts_with(folder_) || !name.key.starts_with(builds) ||
           !name.key.substr(0, name.key.rfind('/') + 1).ends_with(count);
  });
  return names;
}

void Parts::remove_other_builds(uint64_t job, uint64_t slot, const Watch& watch) const {
  for (const PartName& name : other_builds(job, watch)) {
    if (name.slot == slot) location_.objects().remove(name.key, watch.attempt());
  }
}

std::optional<PartNote> PartNote::of(const Version& version) try {
  const Fd file = version.open_file(note_file_name);
  return file ? std::optional(PartNote{file.read_all()}) : std::nullopt;
} catch (const Error& error) {
  if (error.code() != Code::not_found) throw;
  return std::nullopt;
}

void PartNote::save(Disk& disk, const Version& version) const {
  const Path path = version.folder() / note_file_name;
  disk.rename(disk.stage(Path(path) += new_version_id(), bytes_of(replaces)), path);
  disk.sync_folder(path.parent_path());
}

bool PartNote::is_joined(const Version& version, const Manifest& published) {
  const std::optional<PartNote> note = of(version);
  const auto own = version.manifest();
  if (!note || note->replaces == published.id()) return false;
  if (own->has_expected_length())
    return published.has_expected_length() && published.length() == own->expected_length();
  return !published.build_key().empty() && own->build_key().starts_with(published.build_key());
}

}  // namespace tensorstash::daemon
