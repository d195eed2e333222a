#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace tensorstash {

struct MixOptions {
  /// One for each source. By default, their lengths.
  std::vector<double> weights;
  /// Of an epoch. By default, the total length of the sources that have any weight.
  std::optional<uint64_t> length;
  uint64_t seed = 0;
};

/// Which source's element stands at each place of a mix. Every epoch takes the same number from a source, evenly
/// spread. Each source is gone through in a shuffled order that carries on across epochs, and is then shuffled anew.
class Mixture {
 public:
  struct Draw {
    size_t source = 0;
    uint64_t index = 0;
    /// How often the source was gone through before.
    uint64_t cycle = 0;
  };

  /// Throws InvalidArgument for weights that give no proportions, or that ask for elements of an empty source.
  Mixture(std::vector<uint64_t> lengths, const MixOptions& options);

  uint64_t size() const { return starts_.back(); }
  std::span<const uint64_t> lengths() const { return lengths_; }
  /// How many of an epoch's elements come from this source.
  uint64_t count(size_t source) const { return starts_[source + 1] - starts_[source]; }
  Draw draw(uint64_t index, uint64_t epoch) const;

 private:
  std::vector<uint64_t> lengths_;
  /// The running total of the counts, from 0.
  std::vector<uint64_t> starts_;
  uint64_t seed_;
};

}  // namespace tensorstash
