#pragma once

#include <mutex>
#include <vector>

#include "client/memory.h"
#include "client/python/runtime.h"
#include "codec/tensor.h"

namespace tensorstash::python {

/// Page-locked blocks for threads that do not have the GIL. They come from torch's allocator, which pools them and
/// alone knows when an asynchronous copy has finished with one.
class PinnedStock {
 public:
  /// For any thread. If no block of this size is in stock, it gives ordinary memory, and one will be next time.
  Block take(size_t bytes);
  /// Replaces what was asked for since the last call. `allocate(bytes)` gives a tensor of bytes.
  void refill(nb::handle allocate);

 private:
  std::mutex mutex_;
  std::vector<std::pair<size_t, Block>> blocks_;
  std::vector<size_t> asked_;
};

/// Lets torch have the blocks back that are no longer used.
void release_pinned();

/// The tensor of bytes that a block from a PinnedStock is, or a null handle for any other block.
nb::handle pinned_tensor_of(const Block& block);

/// A view of `whole`, in which the field lies, or without one a copy in a tensor from `allocate`.
nb::object make_pinned(const Tensor& field, nb::handle whole, const uint8_t* whole_start, nb::handle allocate);

}  // namespace tensorstash::python
