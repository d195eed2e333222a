#include "daemon/objects/credentials.h"

#include <spdlog/spdlog.h>

#include "codec/fail.h"
#include "daemon/objects/aws_profile.h"
#include "daemon/objects/text.h"

namespace tensorstash::daemon {
namespace {

using Source = Credentials::Source;

constexpr int64_t early_seconds = 300;
/// Between readings of the files, and between tries to renew.
constexpr int64_t recheck_seconds = 10;

int64_t now() { return std::time(nullptr); }

bool has_expired(const Credentials& credentials) { return credentials.expires && *credentials.expires <= now(); }

[[noreturn]] void fail_unsupported(const AwsProfile::Section& section, std::string_view what) {
  fail(Code::invalid_argument,
       "{} {}, which is left to the AWS CLI: choose another profile, with "
       "`credential_process = aws configure export-credentials --profile NAME`",
       section.origin, what);
}

/// Each source gives a whole set, so that one's key is never sent with another's token.
Credentials find_credentials(const AwsVariables& variables, Patience& patience) {
  Credentials found{Source::environment, "the AWS_* variables", variables["AWS_ACCESS_KEY_ID"],
                    variables["AWS_SECRET_ACCESS_KEY"], variables["AWS_SESSION_TOKEN"]};
  if (!found.key_id.empty() || !found.secret.empty()) return found;
  const AwsProfile profile(variables);
  for (const AwsProfile::Section& section : profile.sections()) {
    // Going on would act as someone other than the profile means.
    if (!section["role_arn"].empty()) fail_unsupported(section, "assumes a role");
  }
  for (const AwsProfile::Section& section : profile.sections()) {
    found = {Source::file, section.origin, section["aws_access_key_id"], section["aws_secret_access_key"],
             section["aws_session_token"]};
    if (!found.key_id.empty() || !found.secret.empty()) return found;
    if (const std::string command = section["credential_process"]; !command.empty()) {
      return run_credential_process(command, "the credential_process of " + section.origin, patience);
    }
  }
  for (const AwsProfile::Section& section : profile.sections()) {
    if (!(section["sso_session"] + section["sso_start_url"]).empty()) fail_unsupported(section, "uses single sign-on");
  }
  return {};
}

void check(const Credentials& found) {
  if (found.source == Source::none) return;
  if (found.key_id.empty() || found.secret.empty()) {
    fail(Code::invalid_argument, "the credentials from {} lack the {}", found.origin,
         found.key_id.empty() ? "access key ID" : "secret access key");
  }
  if (!is_printable(found.key_id) || !is_printable(found.secret) || !is_printable(found.token)) {
    fail(Code::invalid_argument, "the credentials from {} hold a line break or another control character",
         found.origin);
  }
}

int64_t renewal_time(const Credentials& credentials) {
  if (credentials.expires) {
    return std::max(*credentials.expires - std::min(early_seconds, (*credentials.expires - now() + 1) / 2), now() + 1);
  }
  return credentials.source == Source::process ? INT64_MAX : now() + recheck_seconds;
}

}  // namespace

CredentialCache::Held CredentialCache::get(Patience& patience) {
  std::unique_lock lock(mutex_);
  Held held = current_;
  if (held && now() < due_) return held;
  if (!held || has_expired(*held)) {
    lock.unlock();
    return replace(held, patience);
  }
  // These still work: the other threads go on with them, and so does this one if it gets no others.
  due_ = std::min(now() + recheck_seconds, held->expires.value_or(INT64_MAX));
  lock.unlock();
  try {
    return replace(held, patience);
  } catch (const Error& error) {
    if (patience.watcher_threw() || has_expired(*held)) throw;
    spdlog::warn("keeping the S3 credentials in use: {}", error.what());
    return held;
  }
}

CredentialCache::Held CredentialCache::replace(const Held& old, Patience& patience) {
  std::unique_lock loading(loading_, std::defer_lock);
  while (!loading.try_lock_until(std::chrono::system_clock::now() + Patience::tick_interval)) {
    patience.tick();
    if (patience.left() < Patience::Clock::duration::zero()) {
      fail(Code::unavailable, "the credential_process has given no S3 credentials in time");
    }
  }
  if (const std::lock_guard lock(mutex_); current_ != old) return current_;
  Held fresh = std::make_shared<Credentials>(find_credentials(variables_, patience));
  check(*fresh);
  // A file is empty for a moment while a tool rewrites it.
  if (old && fresh->source == Source::none) fresh = std::make_shared<Credentials>(*old);
  const std::lock_guard lock(mutex_);
  due_ = renewal_time(*fresh);
  return current_ = std::move(fresh);
}

}  // namespace tensorstash::daemon
