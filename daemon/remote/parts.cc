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
constexpr unsigned removals_at_once = 16;

std::vector<PartName> list_in(const Location& location, const std::string& folder, const Watch& watch) {
  std::vector<PartName> names;
  for (const ObjectStore::Entry& entry : location.objects().list(folder, watch.attempt())) {
    PartName name{.key = entry.key, .modified = entry.modified};
    // NOLINTNEXTLINE(cert-err34-c): a key that is not ours is passed over.
    if (std::sscanf(entry.key.c_str() + entry.key.rfind('/'),
                    "/%" SCNx64 "-%" SCNu64 "-%" SCNx64 "-%" SCNx64 "-%" SCNu32, &name.slot, &name.elements, &name.run,
                    &name.maker, &name.seat) == 5) {
      names.push_back(std::move(name));
    }
  }
  return names;
}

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

Parts::Parts(Location location, Goal goal, std::string replaces)
    : location_(std::move(location)),
      goal_(std::move(goal)),
      replaces_(std::move(replaces)),
      folder_(fmt::format("{}{}-{}-{}/", location_.parts_folder(),
                          is_build() ? fmt::format("build-{:016x}", hash_of(bytes_of(goal_.build_key))) : "length",
                          goal_.size, replaces_.empty() ? "new" : replaces_)) {}

std::vector<PartName> Parts::list_all(const Location& location, const Watch& watch) {
  return list_in(location, location.parts_folder(), watch);
}

void Parts::remove(const Location& location, const std::vector<PartName>& names, const Watch& watch) {
  watch.in_parallel(names.size(), removals_at_once,
                    [&](size_t i, const Watch& each) { location.objects().remove(names[i].key, each.attempt()); });
}

std::vector<PartName> Parts::list(const Watch& watch) const { return list_in(location_, folder_, watch); }

std::vector<PartName> Parts::fullest(std::vector<PartName> names) {
  std::ranges::sort(names, {}, [](const PartName& name) { return std::tuple(name.slot, ~name.elements, name.key); });
  names.erase(std::ranges::unique(names, {}, &PartName::slot).begin(), names.end());
  return names;
}

uint64_t Parts::offered(const std::vector<PartName>& names) const {
  uint64_t total = 0;
  for (const PartName& name : fullest(names)) total += is_build() ? 1 : name.elements;
  return total;
}

std::string Parts::add(const PartName& name, const Part& part, const Watch& watch) const {
  std::string key =
      fmt::format("{}{:x}-{}-{:016x}-{:016x}-{}", folder_, name.slot, name.elements, name.run, name.maker, name.seat);
  location_.objects().put(key, part.file().bytes(), watch.attempt());
  return key;
}

std::optional<PartNote> PartNote::of(const Version& version) try {
  const Fd file = version.open_file(note_file_name);
  const std::string bytes = file ? file.read_all() : std::string();
  const std::optional<Bytes> content = unwrap_file(bytes_of(bytes));
  if (!content) return std::nullopt;
  ByteReader in(*content);
  const auto text = [&] { return std::string(text_of(in.sized())); };
  return PartNote{text(), text(), in.fixed<uint64_t>(), text(), in.fixed<int64_t>(), in.fixed<uint8_t>() != 0};
} catch (const Error& error) {
  if (error.code() != Code::not_found) throw;
  return std::nullopt;
}

void PartNote::save(Disk& disk, const Version& version) const {
  Buffer content;
  content.put_sized(bytes_of(remote));
  content.put_sized(bytes_of(replaces));
  content.put_fixed(run);
  content.put_sized(bytes_of(sent_as));
  content.put_fixed(closed_ms);
  content.put_fixed(static_cast<uint8_t>(is_repeated));
  const Path path = version.folder() / note_file_name;
  disk.rename(disk.stage(Path(path) += new_version_id(), wrap_file(content.bytes()).bytes()), path);
  disk.sync_folder(path.parent_path());
}

void PartNote::remove(Disk& disk, const Version& version) { disk.remove(version.folder() / note_file_name); }

bool PartNote::is_joined(const Version& version, const Published& published) const {
  if (!published.manifest || published.id() == replaces) return false;
  const Manifest& whole = *published.manifest;
  const auto own = version.manifest();
  if (own->has_expected_length()) return whole.has_expected_length() && whole.length() == own->expected_length();
  return !whole.build_key().empty() && own->build_key().starts_with(whole.build_key());
}

void discard_part(Store& store, const std::shared_ptr<Version>& part) {
  store.with_place(place_of(*part->manifest()), [&](const Registry::Versions& now, bool has_writer) {
    if (now.filling != part || has_writer) return false;
    store.registry().retire(part);
    return true;
  });
}

}  // namespace tensorstash::daemon
