#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "client/batch_layout.h"
#include "client/memory.h"

namespace tensorstash {

/// Elements that were read together. It owns its memory, one block for each column.
struct Batch {
  struct Column {
    Block block;
    /// Of a stacked column: the number of rows, then a row's shape.
    std::vector<uint64_t> shape;
    uint64_t size_bytes = 0;
  };
  struct Structure {
    std::shared_ptr<const Schema> schema;
    BatchLayout::Binding binding;
  };
  struct Row {
    /// In the view that was read. For a block shuffle, that is `View::unrolled`.
    uint64_t index = 0;
    uint32_t structure = 0;
    size_t first_extent = 0;
    size_t first_field = 0;
  };

  std::shared_ptr<const BatchLayout> layout;
  std::vector<Column> columns;
  std::vector<Structure> structures;
  std::vector<Row> rows;
  std::vector<uint64_t> extents;
  /// Where each field of each row lies, inside its column's block; null if it was not selected.
  std::vector<uint8_t*> field_data;

  size_t size() const { return rows.size(); }
  const Schema& schema_of(const Row& row) const { return *structures[row.structure].schema; }
  const uint64_t* extents_of(const Row& row) const { return extents.data() + row.first_extent; }
  size_t field_count() const {
    return rows.empty() ? 0 : rows.back().first_field + schema_of(rows.back()).fields().size();
  }

  /// A batch is made by adding its rows, and then with `lay_out`.
  void add_row(uint64_t index, const std::shared_ptr<const Schema>& schema, const uint64_t* row_extents);
  /// Leaves an empty batch with the same layout.
  void drop_rows();

  /// A stacked column, by position or by path. Throws NotFound or InvalidArgument if the path names no such column.
  Tensor stacked(size_t column) const;
  Tensor operator[](std::string_view path) const;

  /// One selected field of one row, by its position in that row's schema or by path. A padded one has its padding.
  Tensor field(size_t row, size_t position) const;
  Tensor field(size_t row, std::string_view path) const;
};

}  // namespace tensorstash
