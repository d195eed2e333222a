// Who may find and use which datasets.

#include <algorithm>

#include "codec/fail.h"
#include "codec/limits.h"
#include "daemon/store/store.h"

namespace tensorstash::daemon {
namespace {

void apply(const Manifest::Grant& grant, bool revoke, Manifest& manifest) {
  auto& grants = *manifest.mutable_grants();
  const auto is_same = [&](const auto& other) { return other.kind() == grant.kind() && other.id() == grant.id(); };
  grants.erase(std::remove_if(grants.begin(), grants.end(), is_same), grants.end());
  if (revoke) return;
  if (static_cast<size_t>(grants.size()) >= limits::grants) {
    fail(Code::out_of_range, "a dataset is shared with at most {} users and groups; use a group", limits::grants);
  }
  *grants.Add() = grant;
}

}  // namespace

Name Store::name_for(const Caller& caller, const std::string& text) const {
  Name name{text, caller.subject};
  if (name.owner != own_user || !registry_.named(name).empty()) return name;
  // The daemon's user may have been an ordinary one when it wrote this, as root is in a restored store.
  Name earlier{text, user_of(own_user)};
  return registry_.named(earlier).empty() ? name : earlier;
}

void Store::check_access(const Caller& caller, const Name& name, Access needed) const {
  caller.check_not_revoked();
  Access had = caller.access_to_all_of(name.owner);
  if (had >= needed) return;
  // A crash in the middle of sharing may leave versions that disagree.
  const auto versions = registry_.named(name);
  for (size_t i = 0; i < versions.size(); ++i) {
    const Access access = caller.access_to(*versions[i]->manifest());
    had = i == 0 ? access : std::min(had, access);
  }
  if (had < needed) caller.refuse(name.owner, name.text, had, needed);
}

Registry::Versions Store::find(const Caller& caller, const std::string& name) const {
  const Name whose = name_for(caller, name);
  check_access(caller, whose, Access::read);
  Registry::Versions found = registry_.find_named(whose);
  // The name may have been deleted and written again meanwhile.
  for (const auto& version : {found.sealed, found.filling}) {
    if (version && caller.access_to(*version->manifest()) == Access::none) {
      caller.refuse(whose.owner, name, Access::none, Access::read);
    }
  }
  return found;
}

std::shared_ptr<Version> Store::version(const Caller& caller, const std::string& id) const {
  caller.check_not_revoked();
  const std::vector<std::shared_ptr<Version>> found = registry_.with_id(id);
  if (found.empty()) {
    fail(Code::not_found, "version {} has been deleted or replaced; open the dataset again by its name", quote(id));
  }
  for (const auto& version : found) {
    if (caller.access_to(*version->manifest()) >= Access::read) return version;
  }
  caller.refuse(owner_of(*found.front()->manifest()), {}, Access::none, Access::read);
}

std::vector<std::shared_ptr<Version>> Store::list(const Caller& caller) const {
  std::vector<std::shared_ptr<Version>> versions = registry_.all();
  std::erase_if(versions, [&](const auto& version) {
    const auto manifest = version->manifest();
    const bool is_asked_for = caller.subject == caller.user || user_of(owner_of(*manifest)) == user_of(caller.subject);
    return !is_asked_for || caller.access_to(*manifest) == Access::none;
  });
  return versions;
}

void Store::share(const Caller& caller, const std::string& text, const Manifest::Grant& grant, bool revoke) {
  const Name name = name_for(caller, text);
  const std::shared_ptr<Slot> named = slot_for({name});
  const std::lock_guard lock(named->mutex);
  check_access(caller, name, Access::manage);
  if (registry_.named(name).empty()) registry_.fail_missing(text);
  registry_.settle();
  const auto change = [&](Manifest& manifest) { apply(grant, revoke, manifest); };
  for (const auto& version : registry_.on_disk()) {
    const Place place = place_of(*version->manifest());
    if (place.name != name) continue;
    const std::shared_ptr<Slot> slot = slot_for(place);
    std::unique_lock key_lock(slot->mutex, std::defer_lock);
    if (slot != named) key_lock.lock();
    const auto [sealed, filling] = registry_.find(place);
    if (version == filling && slot->fill) change(slot->fill->manifest());
    if (version == sealed || version == filling) {
      version->amend(change);
    } else if (const Version::Hold held = version->hold(); revoke && version->is_there()) {
      version->amend(change);
    }
  }
}

}  // namespace tensorstash::daemon
