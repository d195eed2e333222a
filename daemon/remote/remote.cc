#include "daemon/remote/remote.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "codec/fail.h"
#include "daemon/remote/parts.h"

namespace tensorstash::daemon {
namespace {

/// For a look at the remote that the caller can do without, and for one that it cannot.
constexpr std::chrono::seconds brief_patience{2};
constexpr std::chrono::seconds opening_patience{15};
constexpr unsigned reads_at_once = 16;

}  // namespace

bool Remote::look(bool is_optional, const std::function<void(const Watch&)>& ask) try {
  if (is_optional && remotes_.was_just_down(url_)) return false;
  ask(watch_.with_patience(is_optional ? brief_patience : opening_patience));
  return true;
} catch (const Error& error) {
  watch_.check();
  if (error.code() == Code::unimplemented) throw;
  if (error.code() != Code::data_loss) remotes_.note_down(url_);
  if (!is_optional) throw;
  spdlog::warn("going on with what is on this host: {}", error.what());
  return false;
}

/// Gives nothing if `copy` is up to date, or if the remote is down and the look `is_optional`.
std::optional<Published> Remote::read_if_changed(const Name& name, const std::shared_ptr<Version>& copy,
                                                 bool is_optional) {
  const Location location = locate(name);
  std::optional<Published> found;
  look(is_optional, [&](const Watch& watch) {
    if (is_copy(copy) && copy->manifest()->copy().remote() == url_ &&
        location.objects().tag_of(location.manifest_key(), watch.attempt()) == copy->manifest()->copy().tag()) {
      return;
    }
    // Not even damage may tell others what an owner has.
    const bool is_guest = caller_.access_to_all_of(name.owner) == Access::none;
    found = is_guest ? location.read_if_known(watch) : location.read_sound(watch);
  });
  if (found && found->manifest) share_copies(*found->manifest);
  return found;
}

/// For a cache or a build, which this host can make itself if the remote's is out of reach or has a newer format.
std::optional<Published> Remote::read_if_usable(const Name& name, const std::shared_ptr<Version>& copy) try {
  return read_if_changed(name, copy, true);
} catch (const Error& error) {
  if (error.code() != Code::unimplemented) throw;
  spdlog::warn("{}", error.what());
  return Published();
}

/// Sharing is of a name, so it holds for copies of its earlier versions too.
void Remote::share_copies(const Manifest& published) {
  const auto is_same = [](const auto& a, const auto& b) { return a.SerializeAsString() == b.SerializeAsString(); };
  for (const auto& version : store_.registry().on_disk()) {
    const auto own = version->manifest();
    if (own->copy().remote() != url_ || published_name(*own) != published_name(published) ||
        std::ranges::equal(own->grants(), published.grants(), is_same)) {
      continue;
    }
    if (const Version::Hold hold = version->hold(); version->is_there()) {
      version->amend([&](Manifest& kept) { *kept.mutable_grants() = published.grants(); });
    }
  }
}

void Remote::refresh(const Name& name, bool insist) {
  const Registry::Versions here = store_.registry().find_named(name);
  const auto can_read = [&](const auto& version) {
    return version && caller_.access_to(*version->manifest()) != Access::none;
  };
  // Whether and how long a caller waits must not tell them of something that they cannot read.
  const bool is_hidden = !can_read(here.sealed) && !can_read(here.filling);
  const bool is_optional = !insist && !is_hidden;
  if (here.filling && end_part(here.filling, is_optional)) return refresh(name, true);
  if (here.filling || is_kept(here.sealed)) return is_hidden ? void(look_up(name)) : void();

  const std::optional<Published> found = read_if_changed(name, is_hidden ? nullptr : here.sealed, is_optional);
  if (!found) return;
  const bool is_wanted = found->manifest && caller_.access_to(*found->manifest) != Access::none;
  if (here.sealed && (!found->manifest || place_of(*found->manifest) != place_of(*here.sealed->manifest()))) {
    drop(here.sealed);
  }
  if (!is_wanted) return;
  install(*found->manifest,
          [](const Registry::Versions& now, bool /*has_writer*/) { return !now.filling && !is_kept(now.sealed); });
}

/// If a filling version is a part whose fill is over, gives its name to the joined dataset, or else deletes it, so that
/// it never ends up in a later fill. Returns whether it has gone.
bool Remote::end_part(const std::shared_ptr<Version>& part, bool is_optional) {
  const std::optional<PartNote> note = PartNote::of(*part);
  if (!note || note->remote != url_) return false;
  const Name name = name_of(*part->manifest());
  const Location location = locate(name);
  bool is_withdrawn = false;
  Published current;
  const auto ask = [&](const Watch& watch) {
    // In this order, since a joiner publishes before it removes the parts.
    is_withdrawn = !note->sent_as.empty() && !location.objects().tag_of(note->sent_as, watch.attempt());
    current = location.read(watch);
  };
  // Once this host has done its share, only the remote can tell whether the sealed version here is still the name's.
  if (!look(is_optional && note->closed_ms == 0, ask) || (!is_withdrawn && current.id() == note->replaces))
    return false;
  if (note->is_joined(*part, current)) {
    const auto is_idle = [&](const auto& now, bool has_writer) { return now.filling == part && !has_writer; };
    const std::shared_ptr<Version> joined = install(*current.manifest, is_idle);
    const Version::Hold hold = joined ? joined->hold() : nullptr;
    if (joined && part->manifest()->has_expected_length() && joined->is_there()) note->save(remotes_.disk(), *joined);
  } else {
    discard_part(store_, part);
  }
  return store_.registry().find({name}).filling != part;
}

void Remote::adopt_build(const Manifest& manifest) {
  install(manifest, [&](const Registry::Versions& now, bool has_writer) {
    if (has_writer || (is_kept(now.sealed) && now.sealed->id() == manifest.id())) return false;
    const auto is_by_hand = [](const auto& version) {
      return is_kept(version) && version->manifest()->build_key().empty();
    };
    return (now.filling && PartNote::of(*now.filling)) || (!is_by_hand(now.sealed) && !is_by_hand(now.filling));
  });
}

void Remote::prepare_for(const wire::Request::OpenWriter& request) {
  using Request = wire::Request::OpenWriter;
  const Name name = store_.name_for(caller_, request.name());
  const bool replaces = request.mode() == Request::REPLACE;
  if (!request.cache_key().empty()) {
    if (!replaces && request.version().empty()) refresh_cache({name, request.cache_key()});
    return;
  }
  // An owner mostly writes with no need of the remote, unless a copy that it may have deleted stands in the way.
  const bool is_new = store_.registry().named(name).empty();
  const bool is_owner = caller_.access_to_all_of(name.owner) != Access::none;
  if (!is_owner || request.mode() == Request::EXTEND || (!replaces && !is_new)) {
    refresh(name);
  } else if (!replaces && !request.build_key().empty()) {
    const std::optional<Manifest> built = read_if_usable(name, nullptr).value_or(Published()).manifest;
    if (built && built->build_key() == request.build_key()) adopt_build(*built);
  }
  const auto [sealed, filling] = store_.registry().find({name});
  if (request.mode() == Request::EXTEND && is_copy(sealed) && !filling) pull(name, false);
}

/// If the remote is down, the cache is filled here.
void Remote::refresh_cache(const Place& place) {
  const std::shared_ptr<Version> sealed = store_.registry().find(place).sealed;
  if (is_kept(sealed)) return;
  const std::optional<Published> found = read_if_usable(place.name, sealed);
  if (!found) return;
  if (!found->manifest || found->manifest->cache_key() != place.cache_key) {
    if (sealed && is_partial_copy(*sealed->manifest())) drop(sealed);
    return;
  }
  if (!sealed && caller_.access_to(*found->manifest) == Access::none) return;
  try {
    install(*found->manifest,
            [](const Registry::Versions& now, bool has_writer) { return !has_writer && !is_kept(now.sealed); });
  } catch (const Error& error) {
    if (error.code() != Code::resource_exhausted) throw;
  }
}

std::optional<Manifest> Remote::look_up(const Name& name) {
  std::optional<Manifest> manifest = read_if_changed(name, nullptr, false).value_or(Published()).manifest;
  return manifest && caller_.access_to(*manifest) != Access::none ? manifest : std::nullopt;
}

std::shared_ptr<Version> Remote::install(const Manifest& manifest,
                                         const std::function<bool(const Registry::Versions&, bool)>& may_replace) {
  const Place place = place_of(manifest);
  Registry& registry = store_.registry();
  const auto is_same = [&](const auto& version) { return is_copy(version) && version->id() == manifest.id(); };
  Space::Promise room;
  if (!is_same(registry.find(place).sealed)) {
    room = store_.space().charge_new(place.name.owner, 2 * manifest.ByteSizeLong(), 0);
  }
  std::shared_ptr<Version> installed;
  store_.with_place(place, [&](const Registry::Versions& now, bool has_writer) {
    const auto is_other_kind = [&](const auto& other) {
      return other->manifest()->cache_key().empty() != place.cache_key.empty();
    };
    if (!may_replace(now, has_writer) || std::ranges::any_of(registry.named(place.name), is_other_kind)) return false;
    if (is_same(now.sealed)) {
      installed = now.sealed;
      if (now.filling) registry.retire(now.filling);
      installed->amend([&](Manifest& kept) {
        // A pull may just have finished.
        if (!kept.has_copy()) return;
        *kept.mutable_grants() = manifest.grants();
        kept.mutable_copy()->set_tag(manifest.copy().tag());
        kept.mutable_copy()->set_remote(url_);
      });
    } else {
      // Segments that are here already are not fetched: those of a part, or of a version that has been extended.
      const Registry::Versions named = manifest.copy().staged() ? registry.find({published_name(manifest)}) : now;
      installed = registry.start(manifest, (now.filling ? now.filling : named.sealed).get());
    }
    return now.filling != nullptr;
  });
  if (installed) remotes_.copy_of(installed);
  return installed;
}

void Remote::drop(const std::shared_ptr<Version>& copy) {
  store_.with_place(place_of(*copy->manifest()), [&](const Registry::Versions& now, bool /*has_writer*/) {
    if (now.sealed == copy && is_copy(copy)) store_.registry().retire(copy);
    return false;
  });
}

std::vector<Manifest> Remote::list() {
  const std::vector<Location> locations = Location::all(remotes_.objects(url_), url_, caller_.subject, watch_);
  std::vector<Manifest> manifests(locations.size());
  watch_.in_parallel(locations.size(), reads_at_once, [&](size_t i, const Watch& watch) {
    Published published = locations[i].read_if_known(watch);
    if (!published.manifest) {
      if (!published.tag.empty()) spdlog::warn("{} is damaged", quote(locations[i].manifest_key()));
    } else if (caller_.access_to(*published.manifest) != Access::none) {
      manifests[i] = *std::move(published.manifest);
    }
  });
  std::erase_if(manifests, [](const Manifest& manifest) { return manifest.name().empty(); });
  std::ranges::sort(manifests, {}, &Manifest::name);
  return manifests;
}

void Remote::fail_missing(const Name& name) const {
  fail(Code::not_found, "there is no dataset {} in {}", quote(name.text), quote(url_));
}

}  // namespace tensorstash::daemon
