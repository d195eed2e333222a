#include "daemon/objects/s3_client.h"

#include <spdlog/spdlog.h>

#include <pugixml.hpp>

#include "codec/fail.h"
#include "daemon/objects/aws_profile.h"
#include "daemon/objects/text.h"

namespace tensorstash::daemon {
namespace {

using Clock = Patience::Clock;
using Fault = HttpReply::Fault;
using Source = Credentials::Source;

/// A server that has never answered is probably misnamed, and the user should hear of it soon.
constexpr std::chrono::seconds unreachable_time_max{2};
constexpr int redirects_max = 3;

bool is_one_of(std::string_view code, std::initializer_list<std::string_view> codes) {
  return std::ranges::find(codes, code) != codes.end();
}

S3Reply read_reply(HttpReply http, const Credentials& credentials, std::string_view signature) {
  S3Reply reply{std::move(http)};
  reply.region = reply.header("x-amz-bucket-region");
  if (reply.body.find("<Error") == std::string::npos) return reply;
  pugi::xml_document document;
  document.load_buffer(reply.body.data(), reply.body.size());
  const pugi::xml_node error = document.child("Error");
  if (!error) return reply;
  // Servers may repeat parts of the request.
  const auto safe = [&](std::string_view text) {
    for (const std::string_view secret : {std::string_view(credentials.secret), {credentials.token}, signature}) {
      if (!secret.empty() && text.find(secret.substr(0, 12)) != std::string_view::npos) return std::string();
    }
    return std::string(text.substr(0, 400));
  };
  reply.code = safe(error.child_value("Code"));
  if (reply.code.empty() || !is_made_of(reply.code, "._-")) reply.code = "Error";
  reply.message = safe(error.child_value("Message"));
  if (reply.region.empty()) reply.region = error.child_value("Region");
  return reply;
}

bool has_expired(const S3Reply& reply) { return is_one_of(reply.code, {"ExpiredToken", "TokenRefreshRequired"}); }

bool is_denial(const S3Reply& reply) {
  return reply.status == 401 || reply.status == 403 || has_expired(reply) ||
         is_one_of(reply.code, {"InvalidToken", "AccessDenied"});
}

bool is_full(const S3Reply& reply) {
  return reply.status == 413 || reply.status == 507 || reply.code == "EntityTooLarge" ||
         reply.code.find("Quota") != std::string::npos;
}

bool is_passing(const S3Reply& reply) {
  if (reply.fault != Fault::none) return reply.fault != Fault::untrusted;
  if (is_full(reply) || is_denial(reply) || reply.status == 501 || reply.code == "NoSuchBucket") return false;
  return reply.status / 100 == 2 || reply.status >= 500 || reply.status == 307 || reply.status == 408 ||
         reply.status == 429 || reply.code.find("Throttl") != std::string::npos ||
         is_one_of(reply.code, {"ConditionalRequestConflict", "OperationAborted", "RequestTimeout", "IncompleteBody",
                                "BadDigest", "SlowDown"}) ||
         (reply.status == 409 && reply.code != "ExistingObjectIsDirectory" && reply.code != "ExistingObjectIsFile");
}

std::string describe(const S3Reply& reply) {
  if (reply.fault != Fault::none) return reply.fault_text;
  if (reply.succeeded()) return fmt::format("the server's answer (HTTP {}) is not what S3 gives", reply.status);
  return fmt::format("HTTP {}{}{}", reply.status, reply.code.empty() ? "" : " " + reply.code,
                     reply.message.empty() ? "" : " " + quote(reply.message));
}

/// The kind of failure, and what to do about it.
std::pair<Code, std::string> diagnose(const S3Reply& reply, const Credentials& credentials) {
  if (reply.fault == Fault::untrusted) {
    return {Code::invalid_argument, "set AWS_CA_BUNDLE to a file with the certificate of the server's authority"};
  }
  if (reply.fault == Fault::unreachable) return {Code::unavailable, "check AWS_ENDPOINT_URL and the network"};
  if (is_passing(reply)) return {Code::unavailable, "gave up after retrying"};
  if (is_full(reply)) return {Code::resource_exhausted, "the bucket has no room for it"};
  if (reply.code == "NoSuchBucket") return {Code::invalid_argument, "check the bucket's name, or create it"};
  if (reply.code == "RequestTimeTooSkewed") return {Code::permission_denied, "set this host's clock"};
  if (reply.status == 501)
    return {Code::invalid_argument, "use a server that has conditional writes and ListObjectsV2"};
  if (!is_denial(reply)) return {Code::invalid_argument, "check the remote's URL, AWS_ENDPOINT_URL and AWS_REGION"};
  if (credentials.source == Source::none) {
    return {Code::permission_denied,
            "the request was unsigned, since the daemon found no credentials: give it AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY, or a profile with keys or a credential_process"};
  }
  if (has_expired(reply)) return {Code::permission_denied, "renew the expired credentials from " + credentials.origin};
  return {Code::permission_denied,
          fmt::format("check that the bucket exists, and that the credentials from {} may get, put, delete and list",
                      credentials.origin)};
}

}  // namespace

std::string S3Client::name_of(const std::string& key) const { return quote(fmt::format("s3://{}/{}", bucket_, key)); }

BucketAddress S3Client::address() {
  const std::lock_guard lock(mutex_);
  if (!address_) {
    const AwsProfile profile(variables_);
    endpoint_ = profile.endpoint();
    http_.emplace(profile.ca_bundle());
    address_.emplace(bucket_, endpoint_, profile.region());
  }
  return *address_;
}

bool S3Client::follow_region(const S3Reply& reply, const BucketAddress& used) {
  if (reply.succeeded() || reply.region.empty() || reply.region == used.region || !is_made_of(reply.region, "-_")) {
    return false;
  }
  const std::lock_guard lock(mutex_);
  address_ = BucketAddress(bucket_, endpoint_, reply.region);
  return true;
}

void S3Client::call(std::string_view verb, const S3Request& request, Patience& patience,
                    const std::function<bool(const S3Reply&)>& settle) {
  bool doubt = false;
  bool stalled = false;
  bool replaced = false;
  int redirects = 0;
  for (auto last_reached = Clock::now();;) {
    const BucketAddress used = address();
    const CredentialCache::Held credentials = credentials_.get(patience);
    SignedRequest outgoing = sign(request, used, *credentials, std::time(nullptr));
    // The first stall may be one bad connection, so it leaves time for another. That gets the rest, for a slow server.
    outgoing.http.stall_max = std::clamp(patience.left(), patience.whole() / 10, patience.whole() / (stalled ? 1 : 3));
    S3Reply reply = read_reply(http_->send(outgoing.http, patience), *credentials, outgoing.signature);
    reply.after_doubt = doubt;
    if (reply.status != 0) has_answered_ = true;
    if (reply.fault == Fault::none && settle(reply)) return;

    doubt = doubt || reply.fault != Fault::none || reply.status / 100 == 2 || reply.status >= 500;
    stalled = stalled || reply.fault == Fault::stalled;
    if (reply.fault != Fault::unreachable) last_reached = Clock::now();
    if (redirects < redirects_max && follow_region(reply, used)) {
      ++redirects;
      continue;
    }
    bool retry = is_passing(reply) && (has_answered_ || Clock::now() - last_reached < unreachable_time_max);
    if (is_denial(reply) && credentials->source != Source::environment && (!replaced || has_expired(reply))) {
      const bool changed = !credentials_.replace(credentials, patience)->same_keys(*credentials);
      if (!std::exchange(replaced, true) && changed) continue;
      // Whatever renews them may be a little late.
      retry = has_expired(reply);
    }
    const auto subject = request.query.contains("prefix") ? request.query.at("prefix") : request.key;
    const std::string what =
        fmt::format("cannot {} {} at {}: {}", verb, name_of(subject), used.origin(), describe(reply));
    if (!retry || !patience.back_off()) {
      const auto [code, advice] = diagnose(reply, *credentials);
      fail(code, "{}; {}", what, advice);
    }
    spdlog::debug("{}; trying again", what);
  }
}

}  // namespace tensorstash::daemon
