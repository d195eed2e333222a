#pragma once

#include <exception>

#include "codec/protocol.pb.h"
#include "daemon/access/caller.h"
#include "daemon/store/version.h"

namespace tensorstash::daemon {

/// Puts versions into one caller's replies. It looks each user and group up once.
class Describer {
 public:
  enum class Detail : uint8_t { listing, full };

  explicit Describer(const Caller& caller) : caller_(caller) {}

  wire::Version& add(const Version& version, Detail detail, wire::Reply& reply);
  wire::Version& add(const Manifest& manifest, Detail detail, wire::Reply& reply);

 private:
  wire::Version& add(const Manifest& manifest, uint64_t disk_bytes, Detail detail, wire::Reply& reply);
  const std::string& name(Manifest::Grant::Kind kind, uint32_t id);

  const Caller& caller_;
  std::map<std::pair<int, uint32_t>, std::string> names_;
};

wire::Reply error_reply(const std::exception_ptr& failure);

}  // namespace tensorstash::daemon
