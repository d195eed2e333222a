#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "codec/bytes.h"

/// The fuzz targets. Each takes any bytes, and throws only if the product has misbehaved.
/// They are built without checksums, so that their input reaches the decoders.
namespace tensorstash::fuzz {

struct Target {
  std::string_view name;
  /// Returns whether the product took the whole input as sound.
  bool (*run)(Bytes input);
  /// Sound inputs.
  std::vector<std::string> (*seeds)();
};

extern const Target frames;
extern const Target records;
extern const Target filters;
extern const Target manifests;
extern const Target checks;
extern const Target tensors;
extern const Target tfrecords;
extern const Target arrays;
extern const Target shards;

/// Throws std::logic_error, which nothing here catches.
inline void require(bool holds, const char* what) {
  if (!holds) throw std::logic_error(what);
}

/// A copy with exactly the slack that decoders are promised, so that a sanitizer sees any read past it.
class Padded {
 public:
  explicit Padded(Bytes bytes) : storage_(bytes.size() + slack_bytes) { std::ranges::copy(bytes, storage_.begin()); }
  Bytes bytes() const { return {storage_.data(), storage_.size() - slack_bytes}; }

 private:
  std::vector<uint8_t> storage_;
};

/// Returns false if `action` throws DataLoss. Other errors pass.
template <typename Action>
bool survives(Action action) try {
  action();
  return true;
} catch (const Error& error) {
  if (error.code() != Code::data_loss) throw;
  return false;
}

}  // namespace tensorstash::fuzz
