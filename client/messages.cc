#include "client/messages.h"

namespace tensorstash {

DatasetInfo info_from(const wire::Version& version) {
  std::vector<Grant> shared;
  for (const wire::Grant& grant : version.grants()) {
    shared.push_back({static_cast<Grant::To>(grant.kind()), grant.who(), static_cast<Grant::Access>(grant.access())});
  }
  return {.name = version.name(),
          .version = version.id(),
          .sealed = version.sealed(),
          .length = version.length(),
          .expected_length = version.has_expected_length() ? std::optional(version.expected_length()) : std::nullopt,
          .raw_bytes = version.raw_bytes(),
          .disk_bytes = version.disk_bytes(),
          .segments = version.segments(),
          .codec = static_cast<Codec>(version.codec()),
          .metadata = version.metadata(),
          .modified = version.modified(),
          .summary = Summary::parse(bytes_of(version.summary())),
          .cache_key = version.cache_key(),
          .origin = version.origin(),
          .checkpoint = version.checkpoint(),
          .checks = parse_checks(bytes_of(version.checks())),
          .check_percent = version.check_percent(),
          .owner = version.owner(),
          .own = version.own(),
          .shared = std::move(shared),
          .from_remote = version.from_remote(),
          .local_bytes = version.local_bytes(),
          .room_bytes = version.room_bytes(),
          .unordered = version.unordered()};
}

std::vector<DatasetInfo> infos_from(const wire::Reply& reply) {
  std::vector<DatasetInfo> infos;
  for (const wire::Version& version : reply.versions()) infos.push_back(info_from(version));
  return infos;
}

void put_part(const HostPart& part, wire::Request::Part& out) {
  out.set_number(part.number);
  out.set_count(part.count);
  out.set_job(part.job);
}

}  // namespace tensorstash
