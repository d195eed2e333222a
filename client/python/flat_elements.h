#pragma once

#include "client/element.h"
#include "client/python/flattener.h"

namespace tensorstash::python {

/// Python elements, in the terms that the library has for those that it reads. Using it needs no GIL.
class FlatElements {
 public:
  /// Throws what a Flattener does.
  explicit FlatElements(nb::handle elements);

  size_t size() const { return schemas_.size(); }
  const std::shared_ptr<const Schema>& schema(size_t element) const { return schemas_[element]; }
  const uint64_t* extents(size_t element) const { return extents_.data() + first_extents_[element]; }
  std::span<const Tensor> fields(size_t element) const { return flattener_.fields(element); }
  Element copy_of(size_t element) const;

 private:
  Flattener flattener_;
  std::vector<std::shared_ptr<const Schema>> schemas_;
  std::vector<uint64_t> extents_;
  std::vector<size_t> first_extents_;
};

}  // namespace tensorstash::python
