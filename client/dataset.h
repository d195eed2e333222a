#pragma once

#include <functional>
#include <memory>
#include <span>

#include "client/batch.h"
#include "client/element.h"
#include "client/info.h"

namespace tensorstash {

class Source;

/// A handle on one sealed version, which it keeps readable even if the dataset is replaced or deleted.
/// Cheap to copy, thread-safe and fork-safe. It reconnects by itself when the daemon restarts.
/// Reads verify everything and throw DataLoss, or std::out_of_range for an index past the end.
class Dataset {
 public:
  explicit Dataset(std::shared_ptr<Source> source);

  const DatasetInfo& info() const;
  uint64_t size() const { return info().length; }

  Element operator[](uint64_t index) const;
  /// Whole elements, decoded in parallel.
  std::vector<Element> elements(std::span<const uint64_t> indices) const;

  /// Make a layout once to read many batches with the same options.
  std::shared_ptr<const BatchLayout> layout(const BatchOptions& options = {}) const;
  /// Reads everything if `layout` is null.
  Batch batch(std::span<const uint64_t> indices, std::shared_ptr<const BatchLayout> layout = nullptr) const;

  /// Part of a numeric field, as an element of that one array. Only the chunks that hold some of it are decoded.
  Element slice(uint64_t index, std::string_view path, std::span<const Slice> slices) const;

  /// Decodes every element, runs the sparse checks on it whatever `check_percent` was, and checks the version's files.
  /// `progress` is told how many elements are done.
  Verification verify(const std::function<void(uint64_t)>& progress = {}) const;

  const std::shared_ptr<Source>& source() const { return source_; }

 private:
  std::shared_ptr<Source> source_;
};

}  // namespace tensorstash
