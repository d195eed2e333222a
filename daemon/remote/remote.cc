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

bool is_copy(const std::shared_ptr<Version>& version) { return version && version->manifest()->has_copy(); }

}  // namespace

/// Gives nothing if `copy` is up to date, or if the remote is down and the look `is_optional`.
std::optional<Published> Remote::read_if_changed(const Name& name, const std::shared_ptr<Version>& copy,
                                                 bool is_optional) {
  if (is_optional && remotes_.was_just_down(url_)) return std::nullopt;
  const Watch watch = watch_.with_patience(is_optional ? brief_patience : opening_patience);
  const Location location = locate(name);
  try {
    if (is_copy(copy) && copy->manifest()->copy().remote() == url_ &&
        location.objects().tag_of(location.manifest_key(), watch.attempt()) == copy->manifest()->copy().tag()) {
      return std::nullopt;
    }
    // Not even damage may tell others what an owner has.
    return caller_.access_to_all_of(name.owner) == Access::none ? location.read(watch) : location.read_sound(watch);
  } catch (const Error& error) {
    watch_.check();
    if (error.code() != Code::data_loss) remotes_.note_down(url_);
    if (!is_optional) throw;
    spdlog::warn("{} is used as it is on this host: {}", quote(name.text), error.what());
    return std::nullopt;
  }
}

void Remote::refresh(const Name& name) {
  const Registry::Versions here = store_.registry().find_named(name);
  if (here.filling ? !PartNote::of(*here.filling) : here.sealed && !is_copy(here.sealed)) return;
  const std::optional<Published> found =
      read_if_changed(name, here.filling ? nullptr : here.sealed, here.sealed || here.filling);
  if (!found) return;
  if (here.filling && !(found->manifest && PartNote::is_joined(*here.filling, *found->manifest))) return;
  if (is_copy(here.sealed) && !here.filling &&
      (!found->manifest || place_of(*found->manifest) != place_of(*here.sealed->manifest()))) {
    drop(here.sealed);
  }
  // A copy that is here must learn that its sharing has ended, whoever asks.
  if (!found->manifest || (!here.sealed && caller_.access_to(*found->manifest) == Access::none)) return;
  install(*found->manifest, [&](const Registry::Versions& now, bool has_writer) {
    return here.filling ? now.filling == here.filling && !has_writer
                        : !now.filling && (!now.sealed || is_copy(now.sealed));
  });
}

void Remote::prepare_for(const wire::Request::OpenWriter& request) {
  using Request = wire::Request::OpenWriter;
  const Name name = store_.name_for(caller_, request.name());
  if (request.mode() == Request::REPLACE) return;
  if (!request.cache_key().empty())
    return request.version().empty() ? refresh_cache({name, request.cache_key()}) : void();
  // Other modes write here with no need of the remote, unless a copy that it may have deleted stands in their way.
  if (request.mode() == Request::EXTEND || !store_.registry().named(name).empty()) refresh(name);
  const auto [sealed, filling] = store_.registry().find({name});
  if (request.mode() == Request::EXTEND && is_copy(sealed) && !filling) pull(name, false);
}

/// If the remote is down, the cache is filled here.
void Remote::refresh_cache(const Place& place) {
  const std::shared_ptr<Version> sealed = store_.registry().find(place).sealed;
  if (sealed && !is_copy(sealed)) return;
  const std::optional<Published> found = read_if_changed(place.name, sealed, true);
  if (!found) return;
  if (!found->manifest || found->manifest->cache_key() != place.cache_key) {
    if (sealed && is_partial_copy(*sealed->manifest())) drop(sealed);
    return;
  }
  if (!sealed && caller_.access_to(*found->manifest) == Access::none) return;
  try {
    install(*found->manifest, [](const Registry::Versions& now, bool has_writer) {
      return !has_writer && (!now.sealed || is_copy(now.sealed));
    });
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
  if (!is_same(registry.find(place).sealed))
    store_.space().charge_new(place.name.owner, 2 * manifest.ByteSizeLong(), 0);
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
    Published published = locations[i].read(watch);
    if (published.manifest && caller_.access_to(*published.manifest) != Access::none)
      manifests[i] = *std::move(published.manifest);
    if (!published.manifest && !published.tag.empty())
      spdlog::warn("{} is damaged", quote(locations[i].manifest_key()));
  });
  std::erase_if(manifests, [](const Manifest& manifest) { return manifest.name().empty(); });
  std::ranges::sort(manifests, {}, &Manifest::name);
  return manifests;
}

void Remote::fail_missing(const Name& name) const {
  fail(Code::not_found, "there is no dataset {} in {}", quote(name.text), quote(url_));
}

}  // namespace tensorstash::daemon
