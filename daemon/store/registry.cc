#include "daemon/store/registry.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <chrono>

#include "codec/fail.h"
#include "daemon/store/ids.h"

namespace tensorstash::daemon {
namespace {

/// Runs a clean-up that may fail, on a full or failing disk, without harm.
template <typename Action>
void attempt(Action action) try {
  action();
} catch (const std::exception& error) {
  spdlog::warn("{}", error.what());
}

}  // namespace

Registry::Registry(Disk& disk, Path folder) : disk_(disk), folder_(std::move(folder)) {
  for (const Path& path : std::vector<Path>(std::filesystem::directory_iterator(folder_), {})) load(path);

  std::vector<std::shared_ptr<Version>> listed;
  for (const auto& [id, version] : by_id_) {
    if (!version->folder().has_extension()) listed.push_back(version);
  }
  std::sort(listed.begin(), listed.end(),
            [](const auto& a, const auto& b) { return a->manifest()->sequence() < b->manifest()->sequence(); });
  for (const auto& version : listed) adopt(version);
  sweep();
}

void Registry::settle() {
  const std::lock_guard lock(settle_mutex_);
  if (settled_) return;
  disk_.sync_folder(folder_);
  for (const auto& version : all()) disk_.sync_folder(version->folder());
  settled_ = true;
}

void Registry::load(const Path& path) {
  const bool unlisted = path.extension() == unlisted_suffix;
  if (!is_version_id(path.stem().native()) || (path.has_extension() && !unlisted)) return;
  LoadedManifest loaded = load_manifest(path);
  if (!loaded.manifest && !unlisted) {
    spdlog::error("both manifests in {} are damaged; its files are left as they are", quote(path.native()));
    unreadable_.push_back(path);
    return;
  }
  auto version = std::make_shared<Version>(disk_, path, loaded.manifest.value_or(Manifest()));
  last_sequence_ = std::max(last_sequence_, version->manifest()->sequence());
  if (loaded.manifest) by_id_.emplace(version->id(), version);
  if (unlisted) {
    leaving_.push_back(version);
  } else if (!loaded.copies_agree) {
    attempt([&] { version->save(*version->manifest()); });
  }
}

void Registry::adopt(const std::shared_ptr<Version>& version) {
  attempt([&] { version->trim(); });
  const auto manifest = version->manifest();
  Versions& versions = by_place_[place_of(*manifest)];
  std::vector<std::shared_ptr<Version>> superseded = {std::exchange(versions.filling, nullptr)};
  superseded.push_back(std::exchange(manifest->sealed() ? versions.sealed : versions.filling, version));
  for (const auto& older : superseded) {
    if (older) leaving_.push_back(older);
  }
}

Registry::Versions Registry::find(const Place& place) const {
  const std::lock_guard lock(mutex_);
  const auto found = by_place_.find(place);
  return found == by_place_.end() ? Versions() : found->second;
}

std::vector<std::shared_ptr<Version>> Registry::named(const Name& name) const {
  const std::lock_guard lock(mutex_);
  std::vector<std::shared_ptr<Version>> found;
  for (auto at = by_place_.lower_bound({name}); at != by_place_.end() && at->first.name == name; ++at) {
    if (at->second.sealed) found.push_back(at->second.sealed);
    if (at->second.filling) found.push_back(at->second.filling);
  }
  return found;
}

std::vector<std::shared_ptr<Version>> Registry::caches(const Name& name) const {
  std::vector<std::shared_ptr<Version>> found = named(name);
  std::erase_if(found, [](const auto& version) { return version->manifest()->cache_key().empty(); });
  return found;
}

Registry::Versions Registry::find_named(const Name& name) const {
  const std::vector<std::shared_ptr<Version>> keyed = caches(name);
  const auto last = std::ranges::max_element(keyed, {}, &Version::last_used);
  return find(last == keyed.end() ? Place{name} : place_of(*(*last)->manifest()));
}

std::vector<std::shared_ptr<Version>> Registry::with_id(const std::string& id) const {
  const std::lock_guard lock(mutex_);
  std::vector<std::shared_ptr<Version>> found;
  for (auto [at, end] = by_id_.equal_range(id); at != end; ++at) found.push_back(at->second);
  std::ranges::sort(found, std::greater(), [](const auto& version) { return version->manifest()->sequence(); });
  return found;
}

std::vector<std::shared_ptr<Version>> Registry::on_disk() const {
  const std::lock_guard lock(mutex_);
  std::vector<std::shared_ptr<Version>> found;
  found.reserve(by_id_.size());
  for (const auto& [id, version] : by_id_) found.push_back(version);
  return found;
}

std::vector<std::shared_ptr<Version>> Registry::all() const {
  const std::lock_guard lock(mutex_);
  std::vector<std::shared_ptr<Version>> all;
  for (const auto& [name, versions] : by_place_) {
    if (versions.sealed) all.push_back(versions.sealed);
    if (versions.filling) all.push_back(versions.filling);
  }
  return all;
}

void Registry::fail_missing(const std::string& name) const {
  if (unreadable_.empty()) {
    fail(Code::not_found,
         "there is no dataset {}; `tensorstash ls` shows the names, and another user's needs its owner", quote(name));
  }
  fail(Code::not_found, "there is no dataset {}, unless it is the one whose manifests are damaged, in {}", quote(name),
       quote(unreadable_.front()));
}

std::shared_ptr<Version> Registry::start(Manifest manifest, const Version* base) {
  using namespace std::chrono;
  const auto now = system_clock::now().time_since_epoch();
  manifest.set_modified(duration_cast<seconds>(now).count());
  {
    // The clock also ranks it above versions that could not be read at start-up, in case they can be later.
    const std::lock_guard lock(mutex_);
    last_sequence_ = std::max<uint64_t>(last_sequence_ + 1, duration_cast<microseconds>(now).count());
    manifest.set_sequence(last_sequence_);
  }
  auto version = std::make_shared<Version>(disk_, (folder_ / new_version_id()) += unlisted_suffix, std::move(manifest));
  try {
    version->create(base);
  } catch (const Error&) {
    discard(version);
    throw;
  }
  {
    const std::lock_guard lock(mutex_);
    by_id_.emplace(version->id(), version);
    if (!version->manifest()->sealed()) return by_place_[place_of(*version->manifest())].filling = version;
  }
  promote(version);
  return version;
}

void Registry::promote(const std::shared_ptr<Version>& version) {
  Versions older;
  {
    const std::lock_guard lock(mutex_);
    older = std::exchange(by_place_[place_of(*version->manifest())], {version, nullptr});
  }
  // The new version is durable and outranks the old one, so the writer has succeeded whatever happens here.
  if (older.sealed) discard(older.sealed);
  if (older.filling && older.filling != version) discard(older.filling);
}

void Registry::retire(const std::shared_ptr<Version>& version) {
  try {
    version->retire();
  } catch (const Error&) {
    if (version->folder().has_extension()) discard(version);
    throw;
  }
  discard(version);
}

void Registry::retire_leaving(const Name& name) const {
  for (const auto& version : leaving()) {
    if (name_of(*version->manifest()) == name) version->retire();
  }
}

void Registry::discard(const std::shared_ptr<Version>& version) {
  {
    const std::lock_guard lock(mutex_);
    leaving_.push_back(version);
    if (const auto found = by_place_.find(place_of(*version->manifest())); found != by_place_.end()) {
      Versions& versions = found->second;
      if (versions.sealed == version) versions.sealed.reset();
      if (versions.filling == version) versions.filling.reset();
      if (!versions.sealed && !versions.filling) by_place_.erase(found);
    }
  }
  try_remove(version);
}

void Registry::try_remove(const std::shared_ptr<Version>& version) {
  attempt([&] {
    version->retire();
    if (!version->try_remove()) return;
    const std::lock_guard lock(mutex_);
    std::erase(leaving_, version);
    const auto [first, end] = by_id_.equal_range(version->id());
    const auto found = std::find_if(first, end, [&](const auto& entry) { return entry.second == version; });
    if (found != end) by_id_.erase(found);
  });
}

std::vector<std::shared_ptr<Version>> Registry::leaving() const {
  const std::lock_guard lock(mutex_);
  return leaving_;
}

size_t Registry::sweep() {
  // An old version may go only once the one that outranks it is durable.
  attempt([&] {
    settle();
    for (const auto& version : leaving()) try_remove(version);
  });
  return leaving().size();
}

}  // namespace tensorstash::daemon
