#pragma once

#include "client/python/assembler.h"
#include "client/python/pinned.h"
#include "client/view.h"

namespace tensorstash::python {

/// Makes Python batches with one set of options, wherever their elements come from. The GIL guards it.
class Batcher {
 public:
  Batcher(BatchOptions options, Tensors tensors);
  Batcher(const Batcher&) = delete;
  Batcher& operator=(const Batcher&) = delete;
  ~Batcher();

  const BatchOptions& options() const { return options_; }
  nb::object finish(Batch&& batch);

  nb::object read(const View& view, std::span<const uint64_t> indices, uint64_t epoch);
  /// `indices` name the elements in errors. With none, the batch is empty, and `elements` give only its structure.
  nb::object collate(nb::handle elements, std::span<const uint64_t> indices);
  /// The same in two halves, which different processes may do.
  void collate_to_file(nb::handle elements, std::span<const uint64_t> indices, int file) const;
  nb::object from_file(int file);

 private:
  Batch collated(nb::handle elements, std::span<const uint64_t> indices) const;

  BatchOptions options_;
  Tensors tensors_;
  std::shared_ptr<PinnedStock> pinned_;
  Assembler assembler_;
  /// Leaves everything to each batch.
  std::shared_ptr<const BatchLayout> open_layout_;
  /// The view that was last read, and its layout.
  std::optional<View> view_;
  std::shared_ptr<const BatchLayout> layout_;
};

}  // namespace tensorstash::python
