#pragma once

#include "client/python/flattener.h"

namespace tensorstash::python {

/// A batch, cut into elements. Row `i` of a column is what `column[i]` gives, but no object is made for it where the
/// column is a numeric array or a tensor.
class Rows {
 public:
  /// Throws what Flattener would for any row, and InvalidArgument if the columns differ in length.
  explicit Rows(nb::handle batch);

  size_t size() const { return size_; }
  /// How many of the first rows stand for all, in schema and sizes.
  size_t distinct() const { return flattener_.size(); }

  struct Row {
    Bytes schema;
    std::span<const Tensor> fields;
  };
  /// Valid until the next call. Needs no GIL.
  Row operator[](size_t row);

 private:
  /// A column whose rows lie at equal steps in memory.
  struct Stack {
    const Outline::Gap* gap = nullptr;
    Leaf whole;
    const uint8_t* data = nullptr;
    ptrdiff_t step = 0;
  };

  /// Returns the column's length.
  size_t add_column(const Outline::Gap& gap);
  void flatten_row(size_t row);
  void locate(Stack& stack) const;

  Flattener flattener_;
  Outline outline_;
  size_t size_ = 0;
  bool rows_differ_ = false;
  std::vector<uint64_t> dimensions_;
  std::vector<Stack> stacks_;
  /// For each distinct row and each stack, the field's position in the flattener.
  std::vector<size_t> placeholders_;
};

}  // namespace tensorstash::python
