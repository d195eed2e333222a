#pragma once

#include <deque>

#include "codec/filters/planner.h"

namespace tensorstash::filters {

/// Copies of a field's latest parts, for planning on. Large parts are cropped to a band that keeps their axes.
class SamplePool {
 public:
  explicit SamplePool(size_t capacity_values) : capacity_(capacity_values) {}

  /// Takes a few of `parts`, more while the pool is nearly empty, and drops the oldest once it is full.
  void feed(std::span<const Sample> parts);
  void clear();
  /// Oldest first; valid until the next `feed`.
  std::vector<Sample> samples() const;
  /// How much of the pool is in use, by values or by parts: 1 or more when it is full.
  double fullness() const;

 private:
  struct Entry {
    Part part;
    std::vector<uint64_t> shape;
    Buffer data;
  };

  Entry crop(const Sample& sample);
  double share(size_t values, size_t parts) const;

  size_t capacity_;
  size_t values_ = 0;
  uint64_t crops_ = 0;
  std::deque<Entry> entries_;
};

}  // namespace tensorstash::filters
