#include "daemon/objects/s3_request.h"

#include <openssl/evp.h>
#include <openssl/hmac.h>

#include <array>

#include "codec/fail.h"
#include "daemon/objects/text.h"

namespace tensorstash::daemon {
namespace {

using Digest = std::array<uint8_t, 32>;

constexpr std::string_view unsigned_payload = "UNSIGNED-PAYLOAD";
constexpr std::string_view unreserved = "-._~";
constexpr std::string_view unreserved_in_path = "-._~/";

void expect_hashed(bool worked) {
  if (!worked) fail(Code::unavailable, "OpenSSL cannot compute the MD5 or SHA-256 that S3 needs");
}

Digest sha256(std::string_view text) {
  Digest digest{};
  expect_hashed(EVP_Digest(text.data(), text.size(), digest.data(), nullptr, EVP_sha256(), nullptr) == 1);
  return digest;
}

Digest hmac(Bytes key, std::string_view text) {
  Digest digest{};
  expect_hashed(HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()), bytes_of(text).data(), text.size(),
                     digest.data(), nullptr) != nullptr);
  return digest;
}

std::string hex(const Digest& digest) {
  std::string text;
  for (const uint8_t byte : digest) text.append({"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]});
  return text;
}

std::string escape(std::string_view text, std::string_view kept) {
  std::string escaped;
  for (const char& c : text) {
    if (is_made_of({&c, 1}, kept)) {
      escaped += c;
    } else {
      escaped += fmt::format("%{:02X}", static_cast<uint8_t>(c));
    }
  }
  return escaped;
}

}  // namespace

BucketAddress::BucketAddress(const std::string& bucket, const std::string& endpoint, std::string its_region)
    : region(its_region.empty() ? "us-east-1" : std::move(its_region)) {
  if (!is_made_of(region, "-_")) fail(Code::invalid_argument, "{} is no region, such as eu-west-1", quote(region));
  if (endpoint.empty()) {
    scheme = "https";
    host = fmt::format("s3.{}.amazonaws.com{}", region, region.starts_with("cn-") ? ".cn" : "");
    // AWS's certificate does not cover names with dots, and old buckets' names may be no host names.
    if (is_made_of(bucket, "-") && bucket == lower_case(bucket)) {
      host = bucket + "." + host;
    } else {
      path = "/" + bucket;
    }
    return;
  }
  if (const size_t mark = endpoint.find("://"); mark != std::string::npos) {
    scheme = lower_case(endpoint.substr(0, mark));
    const std::string rest = endpoint.substr(mark + 3);
    host = rest.substr(0, rest.find('/'));
    path = rest.substr(host.size());
    path.erase(path.find_last_not_of('/') + 1);
  }
  if ((scheme != "http" && scheme != "https") || host.empty() || !is_made_of(host, "-._:[]") ||
      !is_made_of(path, unreserved_in_path)) {
    fail(
        Code::invalid_argument, "AWS_ENDPOINT_URL or endpoint_url must be like https://HOST or http://HOST:PORT{}",
        endpoint.find_first_of("@?") == std::string::npos ? ", not " + quote(endpoint) : ", with no password or query");
  }
  path += "/" + bucket;
}

SignedRequest sign(const S3Request& request, const BucketAddress& address, const Credentials& credentials,
                   std::time_t now) {
  std::string path = address.path;
  if (!request.key.empty() || path.empty()) path += "/" + escape(request.key, unreserved_in_path);
  std::string query;
  for (const auto& [name, value] : request.query) {
    query += fmt::format("{}{}={}", query.empty() ? "" : "&", name, escape(value, unreserved));
  }
  SignedRequest result{{request.method,
                        address.origin() + path + (query.empty() ? "" : "?") + query,
                        {},
                        request.body,
                        request.receiver}};
  std::map<std::string, std::string> headers = request.headers;
  headers["host"] = address.host;

  if (credentials.source != Credentials::Source::none) {
    std::tm parts{};
    std::array<char, 32> buffer{};
    const std::string time(buffer.data(),
                           std::strftime(buffer.data(), buffer.size(), "%Y%m%dT%H%M%SZ", ::gmtime_r(&now, &parts)));
    headers["x-amz-date"] = time;
    headers["x-amz-content-sha256"] = unsigned_payload;
    if (!credentials.token.empty()) headers["x-amz-security-token"] = credentials.token;
    std::string names;
    std::string lines;
    for (const auto& [name, value] : headers) {
      if (name == "range") continue;  // Proxies may change it.
      names += (names.empty() ? "" : ";") + name;
      lines += fmt::format("{}:{}\n", name, value);
    }
    const std::string canonical =
        fmt::format("{}\n{}\n{}\n{}\n{}\n{}", request.method, path, query, lines, names, unsigned_payload);
    const std::string day = time.substr(0, 8);
    const std::string scope = fmt::format("{}/{}/s3/aws4_request", day, address.region);
    const Digest key =
        hmac(hmac(hmac(hmac(bytes_of("AWS4" + credentials.secret), day), address.region), "s3"), "aws4_request");
    result.signature = hex(hmac(key, fmt::format("AWS4-HMAC-SHA256\n{}\n{}\n{}", time, scope, hex(sha256(canonical)))));
    headers["authorization"] = fmt::format("AWS4-HMAC-SHA256 Credential={}/{}, SignedHeaders={}, Signature={}",
                                           credentials.key_id, scope, names, result.signature);
  }
  for (const auto& [name, value] : headers) result.http.headers.push_back(fmt::format("{}: {}", name, value));
  return result;
}

std::string content_md5(Bytes bytes, Patience& patience) {
  // It only guards against damage, so it may be used in FIPS mode too.
  const std::unique_ptr<EVP_MD, decltype(&EVP_MD_free)> md5(EVP_MD_fetch(nullptr, "MD5", "-fips"), EVP_MD_free);
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  expect_hashed(md5 && context && EVP_DigestInit_ex(context.get(), md5.get(), nullptr) == 1);
  while (!bytes.empty()) {
    const size_t count = std::min<size_t>(bytes.size(), 4 << 20);
    expect_hashed(EVP_DigestUpdate(context.get(), bytes.data(), count) == 1);
    bytes = bytes.subspan(count);
    patience.renew();
    patience.tick();
  }
  std::array<uint8_t, 16> digest{};
  expect_hashed(EVP_DigestFinal_ex(context.get(), digest.data(), nullptr) == 1);
  std::array<uint8_t, 25> base64{};
  return std::string(text_of(Bytes(base64).first(EVP_EncodeBlock(base64.data(), digest.data(), digest.size()))));
}

}  // namespace tensorstash::daemon
