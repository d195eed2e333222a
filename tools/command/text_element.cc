#include "tools/command/text_element.h"

#include <fmt/core.h>

#include <optional>

#include "codec/size_text.h"
#include "tools/command/terminal.h"
#include "tools/command/values.h"

namespace tensorstash::command {
namespace {

/// A longer run of rows or values is cut to its two ends.
constexpr uint64_t whole_run_max = 10;
constexpr uint64_t end_length = 4;

/// How much of one value is shown.
struct Detail {
  size_t string_bytes;
  int digits;
};
constexpr Detail in_array = {.string_bytes = 24, .digits = 5};

/// The positions to show of `count`, with nothing at the gap.
std::vector<std::optional<uint64_t>> abridge(uint64_t count) {
  std::vector<std::optional<uint64_t>> positions;
  for (uint64_t position = 0; position < count; ++position) {
    if (count > whole_run_max && position == end_length) {
      positions.emplace_back();
      position = count - end_length;
    }
    positions.emplace_back(position);
  }
  return positions;
}

std::string shown_start(std::string_view text, size_t bytes_max, std::string (*escape)(std::string_view)) {
  if (text.size() <= bytes_max) return escape(text);
  size_t cut = bytes_max;
  const auto inside_character = [&] { return (static_cast<uint8_t>(text[cut]) & 0xc0) == 0x80; };
  while (cut > bytes_max - 3 && inside_character()) --cut;
  return fmt::format("{}... ({})", escape(text.substr(0, cut)), size_text(text.size()));
}

std::string shown_value(const Value& value, Detail detail) {
  const auto show = Overloaded{
      [](std::monostate) { return std::string("None"); },
      [&](const Real& real) { return fmt::format("{:.{}g}", real.value, detail.digits); },
      [&](const Complex& complex) {
        return fmt::format("{0:.{2}g}{1:+.{2}g}j", complex.real.value, complex.imaginary.value, detail.digits);
      },
      [&](const String& string) {
        if (string.is_text) return shown_start(string.content, detail.string_bytes, quote);
        return 'b' + shown_start(string.content, in_array.string_bytes, quote);
      },
      [&](const BigInteger& integer) { return shown_start(integer.hexadecimal, detail.string_bytes, shown); },
      [](auto integer) { return fmt::format("{}", integer); },
  };
  return std::visit(show, value);
}

/// Such as "[2, 0, :]".
std::string row_label(Shape shape, uint64_t row) {
  std::string label = ":]";
  for (size_t axis = shape.size() - 1; axis-- > 0; row /= shape[axis]) {
    label.insert(0, fmt::format("{}, ", row % shape[axis]));
  }
  return '[' + label;
}

/// One line for each run along the last axis.
void print_rows(const Values& values) {
  const Shape shape = values.shape();
  Table table;
  for (const auto row : abridge(values.size() / shape.back())) {
    auto& cells = table.emplace_back();
    if (shape.size() > 1) cells.push_back(row ? row_label(shape, *row) : "...");
    if (!row) continue;
    for (const auto column : abridge(shape.back())) {
      cells.push_back(column ? shown_value(values[*row * shape.back() + *column], in_array) : "...");
    }
  }
  print_table(table, '<' + std::string(whole_run_max, '>'), "  ");
}

void print_field(const std::string& path, const Tensor& tensor, Form form) {
  const Values values(tensor, form);
  const std::string_view dtype = shown_dtype(form, tensor.dtype);
  if (values.shape().empty()) {
    const bool is_double = tensor.dtype == DType::float64 || tensor.dtype == DType::complex128;
    const Detail alone = {.string_bytes = 400, .digits = is_double ? 15 : 7};
    fmt::print("{}: {} = {}\n", path, dtype, shown_value(values[0], alone));
  } else {
    fmt::print("{}: {}{}\n", path, dtype, describe(values.shape()));
    if (values.size() > 0) print_rows(values);
  }
}

}  // namespace

void print_element(const Element& element) {
  const Schema& schema = *element.schema;
  for (uint32_t position = 0; position < schema.nodes().size(); ++position) {
    const Node& node = schema.nodes()[position];
    const std::string path = shown_path(schema.path(position));
    if (node.kind == NodeKind::leaf) {
      print_field(path, element.field(node.first_field), schema.fields()[node.first_field].form);
    } else if (has_type_name(node.kind)) {
      fmt::print("{}: {}\n", path, shown(node.type_name));
    } else if (node.children == 0) {
      fmt::print("{}: empty {}\n", path, name_of(node.kind));
    }
  }
}

}  // namespace tensorstash::command
