#pragma once

#include "client/formats/format.h"
#include "client/formats/stored_array.h"

namespace tensorstash::formats {

/// What a format of arrays can hold.
struct ArrayRules {
  std::string_view format;
  bool (*has_dtype)(DType) = nullptr;
  bool has_strings = false;
};

/// One field as an array. Strings get the width of the longest.
/// Throws InvalidArgument, naming the field, if the format cannot hold it.
StoredArray array_of_field(const Element& element, size_t position, const ArrayRules& rules);
/// Appends that field's values. `array` may have wider strings than the field needs.
void put_values(const Element& element, size_t position, const StoredArray& array, Buffer& out);

/// One field of all the elements, stacked.
struct Column {
  /// Empty if the elements are bare values.
  std::string path;
  StoredArray array;
};

/// The columns that the first element calls for. It reads the others only if there are strings to measure.
std::vector<Column> plan_columns(const Elements& elements, const ArrayRules& rules);

/// Gives `put` each column's bytes in order, piece by piece, with their offset in the column.
/// Throws InvalidArgument, naming the field, for an element that differs from the first in keys, dtypes or shapes.
void write_columns(const Elements& elements, std::span<const Column> columns, const ArrayRules& rules,
                   const std::function<void(size_t column, uint64_t offset, Bytes piece)>& put);

}  // namespace tensorstash::formats
