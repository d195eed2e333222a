#include "daemon/monitor/site.h"

#include <openssl/evp.h>
#include <openssl/sha.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <boost/algorithm/string/predicate.hpp>

#include "codec/bytes.h"
#include "codec/fail.h"
#include "daemon/access/host.h"
#include "daemon/monitor/monitor.h"
#include "daemon/monitor/overview.h"
#include "daemon/store/tokens.h"
#include "system/address.h"

namespace tensorstash::daemon {
namespace {

/// Allows the page's own style sheet and its empty icon, and nothing else.
std::string security_policy() {
  std::array<uint8_t, SHA256_DIGEST_LENGTH> hash{};
  SHA256(bytes_of(page_style()).data(), page_style().size(), hash.data());
  std::array<uint8_t, 2 * hash.size()> encoded{};
  const auto length = static_cast<size_t>(EVP_EncodeBlock(encoded.data(), hash.data(), hash.size()));
  return fmt::format(
      "default-src 'none'; style-src 'sha256-{}'; img-src data:; base-uri 'none'; form-action 'none'; "
      "frame-ancestors 'none'",
      text_of(std::span(encoded).first(length)));
}

Site::Response respond(unsigned status, const char* type, std::string body) {
  static const std::string policy = security_policy();
  return {status,
          std::move(body),
          {{"Content-Type", type},
           {"Content-Security-Policy", policy},
           {"X-Content-Type-Options", "nosniff"},
           {"Cross-Origin-Resource-Policy", "same-origin"},
           {"Referrer-Policy", "no-referrer"},
           {"Cache-Control", "no-store"}}};
}

Site::Response with_header(Site::Response response, const char* name, const char* value) {
  response.headers.emplace_back(name, value);
  return response;
}

Site::Response ask_for_token(std::string_view why) {
  return with_header(Site::plain(401, why), "WWW-Authenticate", R"(Basic realm="tensorstash token")");
}

/// A bearer's token, or Basic's password, or its user name if the password is empty.
std::string token_in(std::string_view authorization) {
  const size_t space = std::min(authorization.find(' '), authorization.size());
  const std::string_view scheme = authorization.substr(0, space);
  const std::string_view value =
      authorization.substr(std::min(authorization.find_first_not_of(' ', space), authorization.size()));
  if (boost::iequals(scheme, "Bearer")) return std::string(value);
  if (!boost::iequals(scheme, "Basic")) return {};
  std::vector<uint8_t> decoded(value.size() + 1);
  if (EVP_DecodeBlock(decoded.data(), bytes_of(value).data(), static_cast<int>(value.size())) < 0) return {};
  std::string pair(decoded.begin(), std::ranges::find(decoded, 0));
  // What is pasted into a browser may come with spaces.
  std::erase_if(pair, [](unsigned char letter) { return letter <= ' '; });
  if (pair.ends_with(':')) pair.pop_back();
  return pair.substr(pair.find(':') + 1);
}

bool is_numeric(const std::string& host) {
  return is_ip_address(host.starts_with('[') && host.ends_with(']') ? host.substr(1, host.size() - 2) : host);
}

}  // namespace

Site::Site(Monitor& monitor, const Tokens& tokens, std::function<bool()> is_healthy, std::vector<std::string> names)
    : monitor_(monitor), tokens_(tokens), is_healthy_(std::move(is_healthy)), names_(std::move(names)) {
  names_.insert(names_.end(), {"localhost", host_name()});
}

Site::Response Site::plain(unsigned status, std::string_view message) {
  return respond(status, "text/plain; charset=utf-8", fmt::format("{}\n", message));
}

Site::Response Site::answer(const Request& request) try { return route(request); } catch (const std::exception& error) {
  // The message may hold a path, which is not for visitors.
  spdlog::warn("cannot answer an HTTP request: {}", error.what());
  return plain(500, "the daemon failed; its log has the cause");
}

Site::Response Site::route(const Request& request) {
  // Another site's page can point a name of its own at this address, and then read what it answers.
  if (!is_own_host(request.host)) {
    return plain(421, "that is not this host's name; use its address, or a name in [tls] names");
  }
  const std::string_view path = request.target.substr(0, request.target.find('?'));
  if (path == "/health") return is_healthy_() ? plain(200, "ok") : plain(503, "stalled");
  if (path != "/" && path != "/metrics" && path != "/login")
    return plain(404, "there are only /, /metrics and /health");

  const bool has_token = !request.authorization.empty();
  if ((has_token || path == "/login") && !request.from_loopback) {
    return plain(403, "a token is taken only on loopback, since HTTP does not hide it; use an SSH tunnel");
  }
  Caller caller;
  try {
    if (has_token) caller = tokens_.identify(token_in(request.authorization));
  } catch (const Error& error) {
    if (error.code() != Code::permission_denied) throw;
    ++monitor_.counters().access_refusals;
    return ask_for_token("the token is wrong or has been revoked");
  }
  if (path == "/login") {
    return has_token ? with_header(plain(303, "signed in"), "Location", "./")
                     : ask_for_token("give a token from `tensorstash token create` as the password");
  }
  const Overview overview = monitor_.overview(caller);
  if (path == "/metrics") return respond(200, "text/plain; version=0.0.4; charset=utf-8", metrics_for(overview));
  return respond(200, "text/html; charset=utf-8", page_for(overview, is_healthy_(), request.from_loopback));
}

bool Site::is_own_host(std::string_view header) {
  std::string host(header.ends_with(']') ? header : header.substr(0, header.rfind(':')));
  if (host.ends_with('.')) host.pop_back();
  const auto is_listed = [&] {
    return std::ranges::any_of(names_, [&](const std::string& name) { return boost::iequals(name, host); });
  };
  // No browser leaves the header out.
  if (header.empty() || is_numeric(host) || is_listed()) return true;
  if (knows_full_name_ || !boost::istarts_with(host, host_name() + '.')) return false;
  knows_full_name_ = true;
  names_.push_back(full_host_name());
  return is_listed();
}

}  // namespace tensorstash::daemon
