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

  /// A source's `number`-th draw of an epoch, before any shuffle: its `index` counts the cycle's earlier draws.
  Draw turn(size_t source, uint64_t number, uint64_t epoch) const;
  /// The same by its place, when an epoch's draws stand source by source. A source's begin at its `start`.
  Draw turn_at(uint64_t place, uint64_t epoch) const;
  uint64_t start(size_t source) const { return starts_[source]; }
  uint64_t seed(size_t source) const { return seed_ + source; }

 private:
  std::vector<uint64_t> lengths_;
  /// The running total of the counts, from 0.
  std::vector<uint64_t> starts_;
  uint64_t seed_;
};

/// Numbers all that an epoch of a mix could draw in any order: the sources one after another, each once for every cycle
/// that an epoch may reach into.
class UnrolledMixture {
 public:
  /// `sizes` are those of the sources, unrolled in their turn.
  UnrolledMixture(Mixture mixture, std::vector<uint64_t> sizes);

  const Mixture& mixture() const { return mixture_; }
  uint64_t size() const { return starts_.back(); }
  Mixture::Draw draw(uint64_t index, uint64_t epoch) const;
  /// The inverse of `draw`.
  uint64_t index_of(const Mixture::Draw& draw, uint64_t epoch) const;

 private:
  Mixture mixture_;
  std::vector<uint64_t> sizes_;
  std::vector<uint64_t> starts_;
};

}  // namespace tensorstash
