#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "daemon/objects/aws_variables.h"
#include "daemon/objects/patience.h"

namespace tensorstash::daemon {

struct Credentials {
  enum class Source : uint8_t { none, environment, file, process };

  Source source = Source::none;
  /// Where they came from, for messages.
  std::string origin;
  std::string key_id;
  std::string secret;
  std::string token;
  /// Seconds since 1970.
  std::optional<int64_t> expires;

  bool same_keys(const Credentials& other) const {
    return key_id == other.key_id && secret == other.secret && token == other.token;
  }
};

/// Runs `command` in the shell, for as long as `patience` lasts, and reads the credentials that it prints.
Credentials run_credential_process(const std::string& command, const std::string& origin, Patience& patience);

/// Finds the credentials on first use, and keeps them fresh. Thread-safe.
class CredentialCache {
 public:
  using Held = std::shared_ptr<const Credentials>;

  explicit CredentialCache(const AwsVariables& variables) : variables_(variables) {}

  Held get(Patience& patience);
  /// Looks for credentials again, unless another thread has since `old` were given out.
  Held replace(const Held& old, Patience& patience);

 private:
  const AwsVariables& variables_;
  /// Is held while loading, by one thread.
  std::timed_mutex loading_;
  std::mutex mutex_;
  Held current_;
  /// When to load again, by the calendar like the expiry.
  int64_t due_ = 0;
};

}  // namespace tensorstash::daemon
