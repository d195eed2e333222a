// Deleting from the remote.

#include <spdlog/spdlog.h>

#include <unordered_set>

#include "codec/fail.h"
#include "daemon/remote/marker.h"
#include "daemon/remote/parts.h"
#include "daemon/remote/remote.h"

namespace tensorstash::daemon {
namespace {

constexpr unsigned removals_at_once = 16;

/// Deletes what nothing refers to in one name's folder, unless an upload is under way there.
class Cleaning {
 public:
  Cleaning(const Location& location, uint64_t age_seconds, const Watch& watch)
      : location_(location), age_seconds_(age_seconds), watch_(watch), marker_(location, Marker::Kind::clean, watch) {}

  uint64_t run() try {
    if (!marker_.others(Marker::Kind::upload, watch_).empty()) return 0;
    const Published current = location_.read(watch_);
    // With its manifest damaged, nothing tells what is in use.
    if (!current.manifest && !current.tag.empty()) return 0;
    if (current.manifest) keep(*current.manifest);
    sort_replaced();
    sort_parts();
    for (const ObjectStore::Entry& entry : list(location_.markers_folder())) {
      if (marker_.has_expired(entry)) doomed_.push_back(entry);
    }
    remove_doomed();
    // A piece's sums go before it does, since they tell an uploader that it is there.
    const std::vector<ObjectStore::Entry> data = list(location_.data_folder());
    for (const ObjectStore::Entry& entry : data) {
      if (!is_old(entry)) kept_.insert(object_of(entry));
    }
    for (const bool sums : {true, false}) {
      for (const ObjectStore::Entry& entry : data) {
        if (entry.key.ends_with(sums_suffix) == sums && !kept_.contains(object_of(entry))) doomed_.push_back(entry);
      }
      remove_doomed();
    }
    return freed_;
  } catch (const Error& error) {
    // Nor does anything tell with a manifest or a part of a newer format. All are read before the first removal.
    if (error.code() != Code::unimplemented) throw;
    spdlog::warn("{} is not cleaned: {}", quote(location_.folder()), error.what());
    return 0;
  }

 private:
  std::vector<ObjectStore::Entry> list(const std::string& folder) const {
    return location_.objects().list(folder, watch_.attempt());
  }

  bool is_old(const ObjectStore::Entry& entry) const {
    return static_cast<uint64_t>(std::max<int64_t>(marker_.now() - entry.modified, 0)) >= age_seconds_;
  }

  std::string object_of(const ObjectStore::Entry& entry) const {
    const std::string name = entry.key.substr(location_.data_folder().size());
    return name.substr(0, name.rfind(sums_suffix));
  }

  void keep(const Manifest& manifest) {
    for (uint32_t number = 0; number < piece_count(manifest); ++number) kept_.insert(piece_of(manifest, number).object);
  }

  void sort_replaced() {
    for (const ObjectStore::Entry& entry : list(location_.replaced_folder())) {
      const auto object = is_old(entry) ? std::nullopt : location_.objects().get(entry.key, watch_.attempt());
      if (const auto manifest = object ? parse_manifest(bytes_of(object->bytes)) : std::nullopt) {
        keep(*manifest);
      } else {
        doomed_.push_back(entry);
      }
    }
  }

  /// A fill is as young as its latest part.
  void sort_parts() {
    const std::vector<ObjectStore::Entry> parts = list(location_.parts_folder());
    const auto fill_of = [](const ObjectStore::Entry& part) { return part.key.substr(0, part.key.rfind('/')); };
    std::set<std::string> young;
    for (const ObjectStore::Entry& part : parts) {
      if (!is_old(part)) young.insert(fill_of(part));
    }
    for (const ObjectStore::Entry& entry : parts) {
      if (const auto part = young.contains(fill_of(entry)) ? Part::read(location_, entry.key, watch_) : std::nullopt) {
        keep(part->manifest);
      } else {
        doomed_.push_back(entry);
      }
    }
  }

  void remove_doomed() {
    watch_.in_parallel(doomed_.size(), removals_at_once, [&](size_t i, const Watch& watch) {
      if (marker_.has_lapsed()) fail(Code::unavailable, "the cleaning was held up for too long; run it again");
      location_.objects().remove(doomed_[i].key, watch.attempt());
    });
    for (const ObjectStore::Entry& entry : std::exchange(doomed_, {})) freed_ += entry.size;
  }

  const Location& location_;
  const uint64_t age_seconds_;
  const Watch& watch_;
  Marker marker_;
  std::unordered_set<std::string> kept_;
  std::vector<ObjectStore::Entry> doomed_;
  uint64_t freed_ = 0;
};

}  // namespace

void Remote::remove(const Name& name) {
  store_.check_access(caller_, name, Access::manage);
  const Location location = locate(name);
  if (location.objects().list(location.folder(), watch_.attempt()).empty()) fail_missing(name);
  location.objects().remove(location.manifest_key(), watch_.attempt());
  // Even if a marker holds off the cleaning, no later fill may find these.
  Parts::remove(location, Parts::list_all(location, watch_), watch_);
  for (const auto& version : store_.registry().named(name)) drop(version);
  if (store_.registry().find({name}).filling) refresh(name);
  Cleaning(location, 0, watch_).run();
  spdlog::info("deleted {} from {}", quote(name.text), quote(url_));
}

uint64_t Remote::clean(uint64_t age_seconds) {
  if (caller_.access_to_all_of(caller_.subject) != Access::manage) {
    fail(Code::permission_denied, "only an owner or an admin may clean the remote, and not with a read-only token");
  }
  const bool everyones = caller_.is_admin && caller_.lists_all_owners();
  uint64_t freed = 0;
  for (const Location& location :
       Location::all(remotes_.objects(url_), url_, everyones ? std::nullopt : std::optional(caller_.subject), watch_)) {
    freed += Cleaning(location, age_seconds, watch_).run();
  }
  return freed;
}

}  // namespace tensorstash::daemon
