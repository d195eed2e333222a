#include "daemon/store/registry.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "codec/fail.h"
#include "daemon/store/ids.h"

namespace tensorstash::daemon {
namespace {

/// Runs a clean-up that may fail, on a full or failing disk, without harm.
template <typename Action>
bool attempt(Action action) try {
  action();
  return true;
} catch (const std::exception& error) {
  spdlog::warn("{}", error.what());
  return false;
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
  // A crash may have come between a retirement and its sync, and files may go only once that is durable.
  if (!retired_.empty() && attempt([&] { disk_.sync_folder(folder_); })) sweep();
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
    retired_.push_back(version);
  } else if (!loaded.copies_agree) {
    attempt([&] { version->save(*version->manifest()); });
  }
}

void Registry::adopt(const std::shared_ptr<Version>& version) {
  attempt([&] { version->trim(); });
  const auto manifest = version->manifest();
  Versions& versions = by_name_[manifest->name()];
  std::vector<std::shared_ptr<Version>> superseded = {std::exchange(versions.filling, nullptr)};
  superseded.push_back(std::exchange(manifest->sealed() ? versions.sealed : versions.filling, version));
  for (const auto& older : superseded) {
    if (!older) continue;
    const bool retired = attempt([&] {
      disk_.sync_folder(version->folder());
      older->retire();
    });
    (retired ? retired_ : superseded_).push_back(older);
  }
}

Registry::Versions Registry::find(const std::string& name) const {
  const std::lock_guard lock(mutex_);
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? Versions() : found->second;
}

std::shared_ptr<Version> Registry::version(const std::string& id) const {
  const std::lock_guard lock(mutex_);
  const auto found = by_id_.find(id);
  if (found == by_id_.end()) {
    fail(Code::not_found, "version {} has been deleted or replaced; open the dataset again by its name", quote(id));
  }
  return found->second;
}

std::vector<std::shared_ptr<Version>> Registry::all() const {
  const std::lock_guard lock(mutex_);
  std::vector<std::shared_ptr<Version>> all;
  for (const auto& [name, versions] : by_name_) {
    if (versions.sealed) all.push_back(versions.sealed);
    if (versions.filling) all.push_back(versions.filling);
  }
  return all;
}

void Registry::fail_missing(const std::string& name) const {
  if (unreadable_.empty()) fail(Code::not_found, "there is no dataset {}", quote(name));
  fail(Code::not_found, "there is no dataset {}, unless it is the one whose manifests are damaged, in {}", quote(name),
       quote(unreadable_.front()));
}

std::shared_ptr<Version> Registry::start(Manifest manifest, Version* base) {
  {
    const std::lock_guard lock(mutex_);
    manifest.set_sequence(++last_sequence_);
  }
  auto version = Version::create(disk_, folder_, std::move(manifest), base);
  const std::lock_guard lock(mutex_);
  by_id_.emplace(version->id(), version);
  by_name_[version->manifest()->name()].filling = version;
  return version;
}

void Registry::promote(const std::shared_ptr<Version>& version) {
  std::shared_ptr<Version> older;
  {
    const std::lock_guard lock(mutex_);
    older = std::exchange(by_name_[version->manifest()->name()], {version, nullptr}).sealed;
  }
  if (!older) return;
  // The new version is durable and outranks the old one, so the writer has succeeded whatever happens here.
  if (attempt([&] { retire(older); })) return;
  const std::lock_guard lock(mutex_);
  superseded_.push_back(older);
}

void Registry::retire(const std::shared_ptr<Version>& version) {
  try {
    version->retire();
  } catch (const Error&) {
    if (version->folder().has_extension()) unlist(version);
    throw;
  }
  unlist(version);
  bool removed = false;
  attempt([&] { removed = version->try_remove(); });
  const std::lock_guard lock(mutex_);
  if (removed) {
    by_id_.erase(version->id());
  } else {
    retired_.push_back(version);
  }
}

void Registry::retire_superseded(const std::string& name) {
  std::unique_lock lock(mutex_);
  for (const auto& version : std::vector(superseded_)) {
    if (version->manifest()->name() != name) continue;
    lock.unlock();
    retire(version);
    lock.lock();
    std::erase(superseded_, version);
  }
}

void Registry::unlist(const std::shared_ptr<Version>& version) {
  const std::lock_guard lock(mutex_);
  const auto found = by_name_.find(version->manifest()->name());
  if (found == by_name_.end()) return;
  Versions& versions = found->second;
  if (versions.sealed == version) versions.sealed.reset();
  if (versions.filling == version) versions.filling.reset();
  if (!versions.sealed && !versions.filling) by_name_.erase(found);
}

size_t Registry::sweep() {
  std::unique_lock lock(mutex_);
  for (const auto& version : std::vector(retired_)) {
    lock.unlock();
    bool removed = false;
    attempt([&] { removed = version->try_remove(); });
    lock.lock();
    if (!removed) continue;
    std::erase(retired_, version);
    by_id_.erase(version->id());
  }
  return retired_.size();
}

}  // namespace tensorstash::daemon
