#pragma once

#include <ctime>
#include <map>
#include <string>

#include "daemon/objects/credentials.h"
#include "daemon/objects/http.h"

namespace tensorstash::daemon {

struct S3Request {
  std::string_view method;
  /// With the store's prefix. Empty for the bucket itself.
  std::string key;
  std::map<std::string, std::string> query;
  /// By names in lower case.
  std::map<std::string, std::string> headers;
  Bytes body;
  HttpReceiver* receiver = nullptr;
};

/// Where a bucket is reached.
struct BucketAddress {
  /// On AWS if `endpoint` is empty. Throws InvalidArgument.
  BucketAddress(const std::string& bucket, const std::string& endpoint, std::string region);

  std::string origin() const { return scheme + "://" + host; }

  std::string region;
  std::string scheme;
  std::string host;
  /// What comes before the slash and the key.
  std::string path;
};

struct SignedRequest {
  HttpRequest http;
  /// Empty if there are no credentials.
  std::string signature;
};

/// Signature Version 4, with the body left to Content-MD5. libcurl 7's own signing gets some headers wrong.
SignedRequest sign(const S3Request& request, const BucketAddress& address, const Credentials& credentials,
                   std::time_t now);

std::string content_md5(Bytes bytes, Patience& patience);

}  // namespace tensorstash::daemon
