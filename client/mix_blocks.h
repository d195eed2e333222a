#pragma once

#include <vector>

#include "client/view.h"

namespace tensorstash {

/// A mix as a block shuffle reads it. An epoch's draws stand source by source, and each source is gone through in
/// shuffled blocks of its stored order, so that neighbours are downloaded together.
class MixBlocks {
 public:
  MixBlocks(const Mixture& mixture, std::vector<View> sources);

  /// These four are View's, for the mix and for its `unrolled` view.
  std::vector<uint64_t> stored_order(std::vector<uint64_t> positions, uint64_t epoch) const;
  uint64_t stored_order_bytes() const;
  uint64_t unrolled_size() const { return unrolled_.size(); }
  View::Origin unrolled_origin_of(uint64_t index, uint64_t epoch) const;

 private:
  uint64_t block_of(size_t source) const;

  std::vector<View> sources_;
  std::vector<View> unrolled_sources_;
  UnrolledMixture unrolled_;
};

}  // namespace tensorstash
