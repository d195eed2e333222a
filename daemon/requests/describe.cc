#include "daemon/requests/describe.h"

#include "codec/fail.h"
#include "daemon/access/users.h"

namespace tensorstash::daemon {

wire::Version& Describer::add(const Version& version, Detail detail, wire::Reply& reply) {
  wire::Version& out = add(*version.manifest(), version.disk_bytes(), detail, reply);
  out.set_id(version.id());
  out.set_local_bytes(version.occupied_bytes());
  return out;
}

wire::Version& Describer::add(const Manifest& manifest, Detail detail, wire::Reply& reply) {
  return add(manifest, disk_bytes_of(manifest), detail, reply);
}

wire::Version& Describer::add(const Manifest& manifest, uint64_t disk_bytes, Detail detail, wire::Reply& reply) {
  wire::Version& out = *reply.add_versions();
  out.set_name(manifest.name());
  out.set_id(manifest.id());
  out.set_sealed(manifest.sealed());
  out.set_length(manifest.length());
  if (manifest.has_expected_length()) out.set_expected_length(manifest.expected_length());
  out.set_unordered(manifest.has_expected_length() || manifest.extends_unordered());
  out.set_raw_bytes(manifest.raw_bytes());
  out.set_disk_bytes(disk_bytes);
  out.set_segments(static_cast<uint64_t>(manifest.segments_size()));
  out.set_codec(manifest.codec());
  out.set_modified(manifest.modified());
  out.set_cache_key(manifest.cache_key());
  out.set_checkpoint(manifest.checkpoint());
  out.set_from_remote(manifest.has_copy());
  const uid_t owner = user_of(owner_of(manifest));
  out.set_owner(name(Manifest::Grant::USER, owner));
  out.set_own(owner == user_of(caller_.user));
  for (const Manifest::Grant& grant : manifest.grants()) {
    wire::Grant& shown = *out.add_grants();
    shown.set_kind(static_cast<wire::Grant::Kind>(grant.kind()));
    if (grant.kind() != Manifest::Grant::EVERYONE)
      shown.set_who(grant.name().empty() ? name(grant.kind(), grant.id()) : grant.name());
    shown.set_access(grant.write() ? wire::Grant::WRITE : wire::Grant::READ);
  }
  if (detail == Detail::listing) return out;
  out.set_origin(manifest.origin());
  out.set_metadata(manifest.metadata());
  out.set_summary(manifest.summary());
  out.set_checks(manifest.checks());
  out.set_check_percent(check_percent_of(manifest));
  return out;
}

const std::string& Describer::name(Manifest::Grant::Kind kind, uint32_t id) {
  std::string& known = names_[{kind, id}];
  if (known.empty()) known = kind == Manifest::Grant::USER ? shown_user(id) : shown_group(id);
  return known;
}

wire::Reply error_reply(const std::exception_ptr& failure) {
  wire::Reply reply;
  const auto set = [&](Code code, const std::string& message) {
    reply.mutable_error()->set_code(static_cast<uint32_t>(code));
    reply.mutable_error()->set_message(message);
  };
  try {
    std::rethrow_exception(failure);
  } catch (const Error& error) {
    set(error.code(), error.what());
  } catch (const std::bad_alloc&) {
    set(Code::resource_exhausted, "the daemon is out of memory");
  } catch (const std::exception& error) {
    set(Code::unavailable, fmt::format("the daemon failed: {}", error.what()));
  }
  return reply;
}

}  // namespace tensorstash::daemon
