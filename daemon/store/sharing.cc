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

bool is_subjects(const Caller& caller, const Manifest& manifest) {
  return user_of(owner_of(manifest)) == user_of(caller.subject);
}

}  // namespace

Name Store::name_for(const Caller& caller, const std::string& text) const {
  Name name{text, caller.subject};
  if (name.owner != own_user || !registry_.named(name).empty()) return name;
  // The daemon's user may have been an ordinary one when it wrote this, as root is in a restored store.
  Name earlier{text, user_of(own_user)};
  return registry_.named(earlier).empty() ? name : earlier;
}

Access Store::access_to(const Caller& caller, const Name& name) const {
  const Access to_all = caller.access_to_all_of(name.owner);
  if (to_all != Access::none) return to_all;
  // A crash in the middle of sharing may leave versions that disagree.
  const auto versions = registry_.named(name);
  Access least = versions.empty() ? Access::none : Access::write;
  for (const auto& version : versions) least = std::min(least, caller.access_to(*version->manifest()));
  return least;
}

void Store::check_access(const Caller& caller, const Name& name, Access needed) const {
  caller.check_not_revoked();
  if (const Access had = access_to(caller, name); had < needed) caller.refuse(name.owner, name.text, had, needed);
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
  std::vector<std::shared_ptr<Version>> found = registry_.with_id(id);
  if (found.empty()) {
    fail(Code::not_found, "version {} has been deleted or replaced; open the dataset again by its name", quote(id));
  }
  // What another user has pulled under the same id must not stand in for the subject's.
  std::ranges::stable_partition(found, [&](const auto& version) { return is_subjects(caller, *version->manifest()); });
  for (const auto& version : found) {
    if (caller.access_to(*version->manifest()) >= Access::read) return version;
  }
  caller.refuse(owner_of(*found.front()->manifest()), {}, Access::none, Access::read);
}

std::vector<std::shared_ptr<Version>> Store::list(const Caller& caller) const {
  std::vector<std::shared_ptr<Version>> versions = registry_.all();
  std::erase_if(versions, [&](const auto& version) {
    const auto manifest = version->manifest();
    const bool is_asked_for = caller.lists_all_owners() || is_subjects(caller, *manifest);
    return !is_asked_for || caller.access_to(*manifest) == Access::none;
  });
  return versions;
}

void Store::share(const Caller& caller, const std::string& text, const Manifest::Grant& grant, bool revoke) {
  const Name name = name_for(caller, text);
  check_access(caller, name, Access::manage);
  const std::shared_ptr<Slot> named = slot_for({name});
  const std::lock_guard lock(named->mutex);
  if (registry_.named(name).empty()) registry_.fail_missing(text);
  registry_.settle();
  std::exception_ptr failure;
  for (const auto& version : registry_.on_disk()) {
    const Place place = place_of(*version->manifest());
    if (place.name != name) continue;
    const std::shared_ptr<Slot> slot = slot_for(place);
    std::unique_lock key_lock(slot->mutex, std::defer_lock);
    if (slot != named) key_lock.lock();
    try {
      change_grants(*slot, version, grant, revoke);
    } catch (const Error& error) {
      if (error.code() == Code::out_of_range) throw;
      // On a full disk, every version still changes until the daemon stops.
      failure = std::make_exception_ptr(
          Error(error.code(), fmt::format("{}; a restart may undo the change, so make it again", error.what())));
    }
  }
  if (failure) std::rethrow_exception(failure);
}

void Store::change_grants(Slot& slot, const std::shared_ptr<Version>& version, const Manifest::Grant& grant,
                          bool revoke) {
  const auto change = [&](Manifest& manifest) { apply(grant, revoke, manifest); };
  const auto [sealed, filling] = registry_.find(slot.place);
  const Version::Hold held = version->hold();
  if (version != sealed && version != filling && !(revoke && version->is_there())) return;
  if (version == filling && slot.fill) {
    change(slot.fill->manifest());
    // A reader keeps the descriptors that it has been given.
    if (revoke) slot.fill->move_to_new_segments();
  }
  version->amend(change);
  // Saving has touched the folder, whose time orders a name's caches after a restart.
  std::error_code only_a_hint;
  std::filesystem::last_write_time(version->folder(), version->last_used(), only_a_hint);
  expel_unwelcome(slot);
}

void Store::expel_unwelcome(Slot& slot) {
  for (const std::shared_ptr<Writer>& writer : std::vector(slot.writers)) {
    try {
      check_access(writer->caller_, slot.place.name, Access::write);
    } catch (const Error&) {
      shut_out(slot, *writer, std::current_exception());
    }
  }
}

}  // namespace tensorstash::daemon
