#pragma once

#include <bitset>
#include <cstdint>
#include <map>
#include <vector>

namespace tensorstash::daemon {

/// A set of element indices that takes memory only around those that it holds.
class IndexSet {
 public:
  uint64_t size() const { return size_; }

  bool contains(uint64_t index) const {
    const auto found = blocks_.find(index / block_size);
    return found != blocks_.end() && found->second[index % block_size];
  }

  void insert(uint64_t index) {
    auto bit = blocks_[index / block_size][index % block_size];
    size_ += bit ? 0 : 1;
    bit = true;
  }

  /// What it lacks of [0, length), as pairs of a first index and a count.
  std::vector<uint64_t> gaps(uint64_t length) const {
    std::vector<uint64_t> runs;
    uint64_t next = 0;
    const auto reach = [&](uint64_t index) {
      if (index > next) runs.insert(runs.end(), {next, index - next});
      next = index + 1;
    };
    for (const auto& [number, bits] : blocks_) {
      for (size_t i = 0; i < block_size; ++i) {
        if (bits[i]) reach(number * block_size + i);
      }
    }
    reach(length);
    return runs;
  }

  /// The index that has `rank` smaller ones in the set. `rank` must be less than the size.
  uint64_t at(uint64_t rank) const {
    auto block = blocks_.begin();
    for (; rank >= block->second.count(); ++block) rank -= block->second.count();
    for (size_t i = 0;; ++i) {
      if (block->second[i] && rank-- == 0) return block->first * block_size + i;
    }
  }

 private:
  static constexpr size_t block_size = 4096;

  std::map<uint64_t, std::bitset<block_size>> blocks_;
  uint64_t size_ = 0;
};

}  // namespace tensorstash::daemon
