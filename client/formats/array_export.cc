#include "client/formats/array_export.h"

#include <algorithm>
#include <map>

#include "codec/fail.h"
#include "codec/limits.h"
#include "codec/text.h"

namespace tensorstash::formats {
namespace {

/// Shared by the columns, to gather small rows into large writes.
constexpr size_t gathered_bytes = 16 * limits::MiB;

[[noreturn]] void fail_to_hold(const Element& element, size_t position, const ArrayRules& rules, std::string_view why) {
  fail(Code::invalid_argument, "{} cannot hold {}, {}", rules.format,
       describe_field(*element.schema, element.schema->fields()[position].node), why);
}

uint64_t count_characters(std::string_view text) {
  uint64_t count = 0;
  for (; !text.empty(); ++count) take_character(text);
  return count;
}

std::string describe_type(const StoredArray& array, Shape shape) {
  const std::string_view strings = array.form == Form::fixed_text ? "str" : "bytes";
  return fmt::format("{}{}", array.holds_strings() ? strings : name_of(array.dtype), describe(shape));
}

/// Finds each column's field in an element, whatever the order of its keys.
class Binding {
 public:
  Binding(std::span<const Column> columns, const ArrayRules& rules) : columns_(columns), rules_(rules) {}

  /// Calls `visit` with each column's number, its field's position, and that field as an array.
  template <typename Visit>
  void for_each_field(const Element& element, const Visit& visit) {
    if (element.schema != schema_) bind(element);
    for (size_t column = 0; column < columns_.size(); ++column) {
      const StoredArray& whole = columns_[column].array;
      const StoredArray row = array_of_field(element, positions_[column], rules_);
      if (row.form != whole.form || row.dtype != whole.dtype || !std::ranges::equal(row.shape, whole.row_shape())) {
        fail_to_hold(element, positions_[column], rules_,
                     fmt::format("which is {} here and {} in the first element", describe_type(row, row.shape),
                                 describe_type(whole, whole.row_shape())));
      }
      visit(column, positions_[column], row);
    }
  }

 private:
  void bind(const Element& element) {
    const Schema& schema = *element.schema;
    std::map<std::string, size_t> unbound;
    for (size_t i = 0; i < schema.fields().size(); ++i) {
      if (!unbound.emplace(schema.path(schema.fields()[i].node), i).second) {
        fail_to_hold(element, i, rules_, "since another field has the same path");
      }
    }
    positions_.clear();
    for (const Column& column : columns_) {
      const auto found = unbound.extract(column.path);
      if (!found) {
        fail(Code::invalid_argument, "{} cannot hold field {}, which the first element has and this one lacks",
             rules_.format, quote(column.path));
      }
      positions_.push_back(found.mapped());
    }
    if (!unbound.empty()) fail_to_hold(element, unbound.begin()->second, rules_, "which the first element lacks");
    schema_ = element.schema;
  }

  std::span<const Column> columns_;
  const ArrayRules& rules_;
  std::shared_ptr<const Schema> schema_;
  std::vector<size_t> positions_;
};

std::vector<Column> columns_like(const Element& element, uint64_t rows, const ArrayRules& rules) {
  const Schema& schema = *element.schema;
  if (schema.fields().empty()) fail(Code::invalid_argument, "{} cannot hold an element with no fields", rules.format);
  std::vector<Column> columns;
  for (size_t i = 0; i < schema.fields().size(); ++i) {
    StoredArray array = array_of_field(element, i, rules);
    array.shape.insert(array.shape.begin(), rows);
    columns.push_back({schema.path(schema.fields()[i].node), std::move(array)});
  }
  return columns;
}

}  // namespace

StoredArray array_of_field(const Element& element, size_t position, const ArrayRules& rules) {
  const Form form = element.schema->fields()[position].form;
  const Tensor field = element.field(position);
  StoredArray array{.dtype = field.dtype, .shape{field.shape.begin(), field.shape.end()}};
  if (form == Form::big_integer) fail_to_hold(element, position, rules, "which is an int beyond 64 bits");
  if (field.dtype == DType::none) fail_to_hold(element, position, rules, "which is None");
  if (form == Form::fixed_text || form == Form::fixed_bytes) {
    array.form = form;
    array.width = std::max<uint64_t>(array.shape.back(), 1);
    array.shape.pop_back();
  } else if (field.dtype == DType::text || field.dtype == DType::bytes) {
    const bool is_text = field.dtype == DType::text;
    array.form = is_text ? Form::fixed_text : Form::fixed_bytes;
    array.dtype = is_text ? DType::uint32 : DType::uint8;
    for (const std::string_view string : strings_of(field)) {
      if (rules.has_strings && string.ends_with('\0')) {
        fail_to_hold(element, position, rules, "since NumPy's strings lose the NUL that this one ends with");
      }
      array.width = std::max(array.width, is_text ? count_characters(string) : string.size());
    }
  } else if (!rules.has_dtype(field.dtype)) {
    fail_to_hold(element, position, rules, fmt::format("whose dtype is {}", name_of(field.dtype)));
  }
  if (array.holds_strings() && !rules.has_strings) fail_to_hold(element, position, rules, "which holds strings");
  return array;
}

void put_values(const Element& element, size_t position, const StoredArray& array, Buffer& out) {
  const Tensor field = element.field(position);
  if (!array.holds_strings()) return out.put(field.data);
  const auto put_padding = [&](size_t start) {
    const size_t count = start + array.value_bytes() - out.size();
    std::fill_n(out.extend(count), count, 0);
  };
  if (is_numeric(field.dtype)) {
    const uint64_t own_bytes = field.shape.back() * item_bytes(field.dtype);
    const uint64_t count = checked_size(field.shape.first(field.shape.size() - 1), 1);
    for (uint64_t i = 0; i < count; ++i) {
      const size_t start = out.size();
      out.put(field.data.subspan(i * own_bytes, own_bytes));
      put_padding(start);
    }
    return;
  }
  for (std::string_view string : strings_of(field)) {
    const size_t start = out.size();
    if (field.dtype == DType::bytes) {
      out.put(bytes_of(string));
    } else {
      while (!string.empty()) out.put_fixed(take_character(string));
    }
    put_padding(start);
  }
}

std::vector<Column> plan_columns(const Elements& elements, const ArrayRules& rules) {
  struct Planned : std::exception {};
  std::vector<Column> columns;
  std::optional<Binding> binding;
  try {
    elements.for_each([&](const Element& element) {
      if (!binding) {
        columns = columns_like(element, elements.size, rules);
        if (std::ranges::none_of(columns, &StoredArray::holds_strings, &Column::array)) throw Planned();
        binding.emplace(columns, rules);
      }
      binding->for_each_field(element, [&](size_t column, size_t /*position*/, const StoredArray& row) {
        columns[column].array.width = std::max(columns[column].array.width, row.width);
      });
    });
  } catch (const Planned&) {
    // The first element has settled everything.
  }
  return columns;
}

void write_columns(const Elements& elements, std::span<const Column> columns, const ArrayRules& rules,
                   const std::function<void(size_t, uint64_t, Bytes)>& put) {
  const size_t piece_bytes = std::min(gathered_bytes / std::max<size_t>(columns.size(), 1), limits::MiB);
  std::vector<Buffer> pieces(columns.size());
  std::vector<uint64_t> offsets(columns.size());
  const auto flush = [&](size_t column) {
    put(column, offsets[column], pieces[column].bytes());
    offsets[column] += pieces[column].size();
    pieces[column].clear();
  };
  Binding binding(columns, rules);
  elements.for_each([&](const Element& element) {
    binding.for_each_field(element, [&](size_t column, size_t position, const StoredArray& /*row*/) {
      put_values(element, position, columns[column].array, pieces[column]);
      if (pieces[column].size() >= piece_bytes) flush(column);
    });
  });
  for (size_t column = 0; column < columns.size(); ++column) flush(column);
}

}  // namespace tensorstash::formats
