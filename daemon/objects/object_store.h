#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "codec/bytes.h"

namespace tensorstash::daemon {

/// How long one call keeps trying, and who watches it.
struct Attempt {
  /// A passing fault is retried until this long after the last progress. A stall may take no longer either.
  std::chrono::milliseconds patience{30'000};
  /// Is told how many of the call's bytes have moved, and is called at least ten times a second while it waits.
  /// What it throws ends the call. Other threads may call it too, but never two at once.
  std::function<void(uint64_t)> on_progress;
};

/// Named blobs in a bucket or a shared folder. Thread-safe, and its methods block.
///
/// A key is made of parts of up to 255 bytes of UTF-8 with '/' between them. No part is empty, starts with a dot or
/// holds a backslash, and no key is another's folder. An object appears whole and durable, or not at all.
/// Failures are Unavailable, PermissionDenied, ResourceExhausted, or InvalidArgument for a wrong bucket or setting.
class ObjectStore {
 public:
  struct Entry {
    std::string key;
    uint64_t size = 0;
    /// Seconds since 1970, by the store's clock.
    int64_t modified = 0;
  };
  struct Object {
    std::string bytes;
    /// Changes whenever the bytes do.
    std::string tag;
  };

  /// Takes "s3://BUCKET/PREFIX" or "file:///PATH", and touches neither. Throws InvalidArgument.
  /// `variables`, as NAME=VALUE, take the place of this process's AWS_* ones.
  static std::unique_ptr<ObjectStore> open(std::string_view url,
                                           std::optional<std::vector<std::string>> variables = {});
  virtual ~ObjectStore() = default;

  virtual std::optional<Object> get(const std::string& key, const Attempt& attempt) = 0;
  virtual std::optional<std::string> tag_of(const std::string& key, const Attempt& attempt) = 0;
  /// Throws NotFound if there is no such object, and DataLoss if it ends before `out` is full.
  virtual void read(const std::string& key, uint64_t offset, MutableBytes out, const Attempt& attempt) = 0;

  /// Up to 5 GiB.
  virtual void put(const std::string& key, Bytes bytes, const Attempt& attempt) = 0;
  /// Stores only if the object's tag is `tag`, or with an empty `tag` if there is no object. Returns whether it did,
  /// which is true for exactly one of any racing calls with different bytes.
  virtual bool put_if(const std::string& key, Bytes bytes, const std::string& tag, const Attempt& attempt) = 0;
  /// A missing object is no error.
  virtual void remove(const std::string& key, const Attempt& attempt) = 0;

  /// Every object below `folder`, which ends in '/', in no particular order.
  virtual std::vector<Entry> list(const std::string& folder, const Attempt& attempt) = 0;
  /// The names of the folders directly in `folder`. Some may be empty.
  virtual std::vector<std::string> folders(const std::string& folder, const Attempt& attempt) = 0;
};

}  // namespace tensorstash::daemon
