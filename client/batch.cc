#include "client/batch.h"

#include "codec/fail.h"

namespace tensorstash {

Tensor Batch::stacked(size_t column) const {
  const BatchLayout::Column& described = layout->columns().at(column);
  if (!described.stacked) {
    fail(Code::invalid_argument, "field {} is not stacked; read it row by row", quote(described.path));
  }
  return {described.dtype, columns[column].shape, {columns[column].block.get(), columns[column].size_bytes}};
}

Tensor Batch::operator[](std::string_view path) const {
  for (size_t column = 0; column < columns.size(); ++column) {
    if (layout->columns()[column].path == path) return stacked(column);
  }
  fail(Code::not_found, "the batch has no field {}", quote(path));
}

Tensor Batch::field(size_t row, size_t position) const {
  const Row& placed = rows.at(row);
  const Field& field = structures[placed.structure].schema->fields().at(position);
  const uint8_t* data = field_data[placed.first_field + position];
  if (data == nullptr) fail(Code::not_found, "the field was not selected for this batch");
  const uint64_t* row_extents = extents.data() + placed.first_extent;
  return {field.dtype, field.shape(row_extents), {data, field.size_bytes(row_extents)}};
}

Tensor Batch::field(size_t row, std::string_view path) const {
  const std::optional<size_t> position = structures[rows.at(row).structure].schema->find_field(path);
  if (!position) fail(Code::not_found, "element {} has no field {}", rows[row].index, quote(path));
  return field(row, *position);
}

}  // namespace tensorstash
