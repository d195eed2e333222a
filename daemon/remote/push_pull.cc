#include <spdlog/spdlog.h>

#include <algorithm>

#include "codec/fail.h"
#include "codec/size_text.h"
#include "daemon/remote/marker.h"
#include "daemon/remote/remote.h"
#include "daemon/remote/upload.h"

namespace tensorstash::daemon {
namespace {

bool says_the_same(const Published& published, const Manifest& manifest) {
  return published.manifest && Location::for_remote(*published.manifest).SerializeAsString() ==
                                   Location::for_remote(manifest).SerializeAsString();
}

using Grant = Manifest::Grant;

bool is_for_the_same(const Grant& a, const Grant& b) {
  return a.kind() == b.kind() && a.id() == b.id() && a.name() == b.name();
}

/// Leaves only what both allow, so that a host which has not heard that some sharing has ended does not bring it back.
void narrow_sharing(Manifest& manifest, const Manifest& published) {
  for (Grant grant : std::exchange(*manifest.mutable_grants(), {})) {
    const auto other = std::ranges::find_if(published.grants(), std::bind_front(is_for_the_same, grant));
    if (other == published.grants().end()) continue;
    grant.set_write(grant.write() && other->write());
    *manifest.add_grants() = grant;
  }
}

}  // namespace

Remote::Moved Remote::push(const Name& name, bool force) {
  store_.check_access(caller_, name, Access::manage);
  const Remotes::Turn turn(remotes_, name, watch_);
  // A fill that this host had a part in may have been joined by now.
  if (store_.registry().find_named(name).filling) refresh(name);
  const auto [sealed, filling] = store_.registry().find_named(name);
  if (!sealed && !filling) store_.registry().fail_missing(name.text);
  if (!sealed) fail(Code::incomplete, "{} is still filling; push it once it is sealed", quote(name.text));
  const Location location = locate(name);
  const Published current = force ? location.read(watch_) : location.read_sound(watch_);
  if (is_partial_copy(*sealed->manifest())) {
    if (current.id() == sealed->id() && !force) return {sealed};
    fail(Code::invalid_argument, "only some of {} is on this host; pull it first", quote(name.text));
  }
  if (!force && current.manifest && current.id() != sealed->id() && current.id() != remotes_.synced(location)) {
    fail(Code::already_exists,
         "{} has a version of {} that this host has not pushed or pulled; pull it, or push with force to replace it",
         quote(url_), quote(name.text));
  }
  return {sealed, publish(*sealed, current, force)};
}

uint64_t Remote::publish(Version& version, Published current, bool force) {
  // This checks the index, and keeps a cache or a copy from being evicted.
  const Fd lease = version.lease(true);
  Manifest manifest = *version.manifest();
  manifest.set_id(version.id());
  const Location location = locate(name_of(manifest));
  const Uploader uploader(location, store_.counters(), watch_);
  std::unique_ptr<Marker> marker = Marker::for_upload(location, watch_);
  uint64_t sent = uploader.send(version, manifest, 0, force ? current.manifest.value_or(Manifest()) : Manifest());
  while (marker->has_lapsed()) {
    marker = Marker::for_upload(location, watch_);
    sent += uploader.send(version, manifest, 0);
  }
  while (true) {
    *manifest.mutable_grants() = version.manifest()->grants();
    if (current.id() == version.id()) manifest.set_modified(current.manifest->modified());
    if (current.manifest && !force) narrow_sharing(manifest, *current.manifest);
    if (says_the_same(current, manifest) || location.publish(manifest, current, watch_)) break;
    // A change of sharing alone is no rival.
    const std::string replaced = std::exchange(current, location.read(watch_)).id();
    if (!current.manifest || (current.id() != replaced && current.id() != version.id())) {
      fail(Code::already_exists,
           "{} has been replaced or deleted in {} meanwhile; pull what is there, or push with force to replace it",
           quote(manifest.name()), quote(url_));
    }
  }
  remotes_.set_synced(location, version.id());
  spdlog::info("pushed {} to {}", quote(manifest.name()), quote(url_));
  return sent;
}

Remote::Moved Remote::pull(const Name& name, bool force) {
  store_.check_access(caller_, name, Access::manage);
  const Remotes::Turn turn(remotes_, name, watch_);
  const Location location = locate(name);
  std::optional<Manifest> manifest = location.read_sound(watch_).manifest;
  if (!manifest) fail_missing(name);
  const Place place = place_of(*manifest);
  const std::string synced = remotes_.synced(location);
  const auto check_replaceable = [&](const Registry::Versions& now, bool has_writer) {
    if (has_writer) fail(Code::already_exists, "{} has a live writer; close it before pulling", quote(name.text));
    if (!force && place.cache_key.empty() && (now.filling || (is_kept(now.sealed) && now.sealed->id() != synced))) {
      fail(Code::already_exists,
           "{} has been written on this host and not pushed; push it, or pull with force to replace it",
           quote(name.text));
    }
    return true;
  };

  refresh(name);
  const Registry::Versions here = store_.registry().find(place);
  if (is_kept(here.sealed) && here.sealed->id() == manifest->id() && !force) {
    here.sealed->amend([&](Manifest& kept) { *kept.mutable_grants() = manifest->grants(); });
    remotes_.set_synced(location, manifest->id());
    return {here.sealed};
  }
  check_replaceable(here, false);
  const bool is_staged = is_kept(here.sealed) || here.filling;
  manifest->mutable_copy()->set_staged(is_staged);
  const std::shared_ptr<Version> version = install(*manifest, [&](const Registry::Versions& now, bool has_writer) {
    return is_staged || (!is_kept(now.sealed) && check_replaceable(now, has_writer));
  });
  const std::shared_ptr<Copy> copy = version ? remotes_.copy_of(version) : nullptr;
  if (!copy) fail(Code::already_exists, "{} holds something else on this host; delete that first", quote(name.text));
  const Version::Hold hold = version->hold();
  if (const uint64_t room = store_.space().room_for(*version); room < version->disk_bytes()) {
    fail(Code::resource_exhausted, "{} has {}, and there is room for {}; open it to read it through instead",
         quote(name.text), size_text(version->disk_bytes()), size_text(room));
  }

  const uint64_t before = copy->blocks().files().received_bytes();
  const auto claim = copy->fetch_all(watch_);
  Moved moved{version, copy->blocks().files().received_bytes() - before};
  copy->blocks().settle(!is_staged);
  if (is_staged) {
    manifest->clear_copy();
    store_.with_place(place, [&](const Registry::Versions& now, bool has_writer) {
      check_replaceable(now, has_writer);
      moved.version = store_.registry().start(*manifest, version.get());
      return true;
    });
    drop(version);
  } else if (store_.registry().find(place).sealed != version) {
    fail(Code::unavailable, "{} was replaced or deleted during the pull; pull it again", quote(name.text));
  }
  remotes_.set_synced(location, manifest->id());
  spdlog::info("pulled {} from {}", quote(name.text), quote(url_));
  return moved;
}

void Remote::drop_staged(Store& store, const Name& name) {
  for (const auto& version : store.registry().named(staging_name(name))) {
    store.with_place(place_of(*version->manifest()), [&](const Registry::Versions& now, bool /*has_writer*/) {
      if (now.sealed == version) store.registry().retire(version);
      return false;
    });
  }
}

void Remote::update_sharing(const Name& name, const Grant& grant, bool revoke) try {
  const std::vector<std::shared_ptr<Version>> versions = store_.registry().named(name);
  const Location location = locate(name);
  const std::string synced = remotes_.synced(location);
  if (versions.empty() || (synced.empty() && std::ranges::none_of(versions, is_copy))) return;
  while (true) {
    const Published current = location.read(watch_);
    if (!current.manifest) return;
    Manifest changed = *current.manifest;
    auto& grants = *changed.mutable_grants();
    grants.erase(std::remove_if(grants.begin(), grants.end(), std::bind_front(is_for_the_same, grant)), grants.end());
    if (!revoke) *grants.Add() = grant;
    if (says_the_same(current, changed) || location.publish(changed, current, watch_)) return;
  }
} catch (const Error& error) {
  fail(error.code(), "the change holds on this host, but not yet in the remote; make it again later: {}", error.what());
}

}  // namespace tensorstash::daemon
