#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <optional>
#include <string>

#include "daemon/objects/s3_request.h"

namespace tensorstash::daemon {

struct S3Reply : HttpReply {
  /// From an <Error> in the body, whatever the status.
  std::string code;
  std::string message;
  /// The bucket's, if the server names it.
  std::string region;
  /// Whether an earlier try may have taken effect without our hearing of it.
  bool after_doubt = false;

  bool succeeded() const { return status / 100 == 2 && code.empty(); }
  bool no_such_key() const { return status == 404 && code == "NoSuchKey"; }
};

/// Signs requests to one bucket, and repeats them through passing faults. Reads its settings on first use. Thread-safe.
class S3Client {
 public:
  S3Client(std::string bucket, AwsVariables variables) : bucket_(std::move(bucket)), variables_(std::move(variables)) {}

  /// Sends `request` until `settle` accepts an answer that arrived whole, and throws once none can be hoped for.
  /// A receiver may change the request for the next try. `verb` is for messages.
  void call(std::string_view verb, const S3Request& request, Patience& patience,
            const std::function<bool(const S3Reply&)>& settle);

  /// As "s3://BUCKET/KEY", quoted.
  std::string name_of(const std::string& key) const;

 private:
  BucketAddress address();
  /// Returns whether the reply names a region other than the one that was `used`.
  bool follow_region(const S3Reply& reply, const BucketAddress& used);

  std::string bucket_;
  const AwsVariables variables_;
  CredentialCache credentials_{variables_};
  std::atomic<bool> has_answered_ = false;
  std::mutex mutex_;
  std::string endpoint_;
  std::optional<BucketAddress> address_;
  std::optional<HttpClient> http_;
};

}  // namespace tensorstash::daemon
