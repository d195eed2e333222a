#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "client/memory.h"
#include "codec/schema.h"

namespace tensorstash {

/// One element that was read. It owns its memory.
struct Element {
  std::shared_ptr<const Schema> schema;
  std::vector<uint64_t> extents;
  /// Each field's bytes.
  std::vector<Block> blocks;

  /// With blocks that are yet to be written.
  static Element allocate(std::shared_ptr<const Schema> schema, const uint64_t* extents);
  /// The same for a lone numeric array. Throws OutOfRange if an element cannot be so large.
  static Element of_array(Form form, DType dtype, Shape shape);

  Tensor field(size_t position) const;
  std::vector<Tensor> fields() const;
  /// Throws NotFound if no field has this path.
  Tensor operator[](std::string_view path) const;
};

}  // namespace tensorstash
