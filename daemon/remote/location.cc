#include "daemon/remote/location.h"

#include <spdlog/spdlog.h>

#include "codec/checksum.h"
#include "codec/names.h"
#include "codec/segment_format.h"
#include "daemon/access/users.h"
#include "daemon/store/ids.h"

namespace tensorstash::daemon {
namespace {

constexpr std::string_view users_folder = "users/";
constexpr std::string_view datasets_folder = "datasets/";
constexpr size_t key_part_bytes_max = 200;

/// Readable where the text is plain, and safe in any bucket or file system.
std::string key_part(std::string_view text) {
  std::string part;
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    const bool plain =
        (byte < 128 && std::isalnum(byte) != 0) || letter == '-' || letter == '_' || (letter == '.' && !part.empty());
    part += plain ? std::string(1, letter) : fmt::format("!{:02x}", byte);
  }
  if (part.size() <= key_part_bytes_max) return part;
  return fmt::format("{}!!{:016x}", part.substr(0, key_part_bytes_max), hash_of(bytes_of(text)));
}

/// The daemon's own user has the top, so that all who run their own daemons on one remote see the same datasets.
std::string datasets_of(Owner owner) {
  if (user_of(owner) == user_of(own_user)) return std::string(datasets_folder);
  return fmt::format("{}{}/{}", users_folder, key_part(name_of_user(owner)), datasets_folder);
}

bool is_sensible(const Manifest& manifest) try {
  check_name(manifest.name());
  Summary::parse(bytes_of(manifest.summary()));
  return manifest.sealed() && is_version_id(manifest.id()) && manifest.length() == index_length(manifest) &&
         is_printable(manifest.cache_key());
} catch (const Error&) {
  return false;
}

/// One that this host does not know keeps its name, and applies to nobody.
void identify(Manifest::Grant& grant) try {
  if (grant.kind() == Manifest::Grant::EVERYONE) return;
  grant.set_id(UINT32_MAX);
  grant.set_id(grant.kind() == Manifest::Grant::USER ? user_named(grant.name()) : group_named(grant.name()));
  grant.clear_name();
} catch (const Error& error) {
  if (error.code() != Code::invalid_argument) throw;
}

Buffer file_for(const Manifest& manifest) {
  return wrap_file(bytes_of(Location::for_remote(manifest).SerializeAsString()));
}

}  // namespace

Location::Location(std::shared_ptr<ObjectStore> objects, std::string url, std::string folder, Owner owner)
    : objects_(std::move(objects)), url_(std::move(url)), folder_(std::move(folder)), owner_(owner) {}

Location::Location(std::shared_ptr<ObjectStore> objects, std::string url, const Name& name)
    : Location(std::move(objects), std::move(url), datasets_of(name.owner) + key_part(name.text) + '/', name.owner) {}

std::vector<Location> Location::all(const std::shared_ptr<ObjectStore>& objects, const std::string& url,
                                    std::optional<Owner> owner, const Watch& watch) {
  std::vector<std::string> roots = {datasets_of(owner.value_or(own_user))};
  if (!owner) {
    for (const std::string& user : objects->folders(std::string(users_folder), watch.attempt())) {
      roots.push_back(fmt::format("{}{}/{}", users_folder, user, datasets_folder));
    }
  }
  std::vector<Location> found;
  for (const std::string& root : roots) {
    for (const std::string& name : objects->folders(root, watch.attempt())) {
      found.push_back({objects, url, root + name + '/', owner.value_or(own_user)});
    }
  }
  return found;
}

Published Location::read(const Watch& watch) const {
  const std::optional<ObjectStore::Object> object = objects_->get(manifest_key(), watch.attempt());
  if (!object) return {};
  std::optional<Manifest> manifest;
  try {
    manifest = parse_manifest(bytes_of(object->bytes));
  } catch (const Error& error) {
    fail(error.code(), "{} in {}: {}", quote(manifest_key()), quote(url_), error.what());
  }
  if (!manifest || !is_sensible(*manifest) || !folder_.ends_with('/' + key_part(manifest->name()) + '/')) {
    return {object->tag};
  }
  set_owner(*manifest, owner_);
  for (Manifest::Grant& grant : *manifest->mutable_grants()) identify(grant);
  manifest->mutable_copy()->Clear();
  manifest->mutable_copy()->set_tag(object->tag);
  manifest->mutable_copy()->set_remote(url_);
  return {object->tag, std::move(manifest)};
}

Published Location::read_if_known(const Watch& watch) const try { return read(watch); } catch (const Error& error) {
  if (error.code() != Code::unimplemented) throw;
  spdlog::warn("{}", error.what());
  return {};
}

Published Location::read_sound(const Watch& watch) const {
  Published published = read(watch);
  if (!published.tag.empty() && !published.manifest) {
    fail(Code::data_loss, "{} in {} is damaged; push the dataset again with force, or delete it there",
         quote(manifest_key()), quote(url_));
  }
  return published;
}

bool Location::publish(const Manifest& manifest, const Published& current, const Watch& watch) const {
  if (current.manifest && current.id() != manifest.id()) {
    objects_->put(replaced_folder() + current.id(), file_for(*current.manifest).bytes(), watch.attempt());
  }
  return objects_->put_if(manifest_key(), file_for(manifest).bytes(), current.tag, watch.attempt());
}

Manifest Location::for_remote(Manifest manifest) {
  manifest.clear_sequence();
  manifest.clear_generation();
  manifest.clear_owner();
  manifest.clear_copy();
  for (Manifest::Grant& grant : *manifest.mutable_grants()) {
    if (grant.kind() != Manifest::Grant::EVERYONE && grant.name().empty()) {
      grant.set_name(grant.kind() == Manifest::Grant::USER ? name_of_user(grant.id()) : name_of_group(grant.id()));
    }
    grant.clear_id();
  }
  return manifest;
}

}  // namespace tensorstash::daemon
