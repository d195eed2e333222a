#include "client/batch.h"

#include <algorithm>

#include "codec/fail.h"

namespace tensorstash {

void Batch::add_row(uint64_t index, const std::shared_ptr<const Schema>& schema, const uint64_t* row_extents) {
  // Every row may have a schema of its own.
  constexpr size_t structures_searched = 8;
  const auto latest = structures.end() - static_cast<ptrdiff_t>(std::min(structures.size(), structures_searched));
  const auto found = std::ranges::find(latest, structures.end(), schema, &Structure::schema);
  const auto structure = static_cast<uint32_t>(found - structures.begin());
  if (structure == structures.size()) structures.push_back({schema});
  const size_t first_field = field_count();
  rows.emplace_back() = {index, structure, extents.size(), first_field};
  extents.insert(extents.end(), row_extents, row_extents + schema->extent_count());
}

void Batch::drop_rows() {
  rows.clear();
  for (Column& column : columns) {
    column.size_bytes = 0;
    if (!column.shape.empty()) column.shape[0] = 0;
  }
}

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
  if (data == nullptr) {
    fail(Code::not_found, "field {} was not read for this batch; add it to the options' fields",
         quote(schema_of(placed).path(field.node)));
  }
  if (const uint32_t column = structures[placed.structure].binding.column_of_field[position];
      layout->columns()[column].padding) {
    return {field.dtype, Shape(columns[column].shape).subspan(1), {data, columns[column].size_bytes / size()}};
  }
  return {field.dtype, field.shape(extents_of(placed)), {data, field.size_bytes(extents_of(placed))}};
}

Tensor Batch::field(size_t row, std::string_view path) const {
  const std::optional<size_t> position = structures[rows.at(row).structure].schema->find_field(path);
  if (!position) fail(Code::not_found, "element {} has no field {}", rows[row].index, quote(path));
  return field(row, *position);
}

}  // namespace tensorstash
