#include "tools/command/terminal.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>

#include "codec/error.h"

namespace tensorstash::command {
namespace {

using namespace std::string_view_literals;

/// The columns that `text` takes in a terminal, found from how much fmt would pad it.
size_t width_of(std::string_view text) {
  const size_t padded_width = 2 * text.size();
  return padded_width - (fmt::formatted_size("{:{}}", text, padded_width) - text.size());
}

}  // namespace

std::string without_direction_controls(std::string text) {
  for (const char16_t point : u"\u061c\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"sv) {
    const auto continuation = [&](int shift) { return static_cast<char>(0x80 | (point >> shift & 0x3f)); };
    const std::string encoded =
        point < 0x800 ? std::string{'\xd8', continuation(0)} : std::string{'\xe2', continuation(6), continuation(0)};
    std::string escaped;
    size_t done = 0;
    for (size_t at = 0; (at = text.find(encoded, done)) != std::string::npos; done = at + encoded.size()) {
      escaped += fmt::format("{}\\u{:04x}", std::string_view(text).substr(done, at - done), unsigned{point});
    }
    text.replace(0, done, escaped);
  }
  return text;
}

std::string in_quotes(std::string_view text) { return without_direction_controls(quote(text)); }

std::string shown(std::string_view text) {
  const bool plain = !text.empty() && is_printable(text) && text[0] != '"' && text[0] != ' ' && text.back() != ' ';
  return plain && without_direction_controls(std::string(text)) == text ? std::string(text) : in_quotes(text);
}

std::string shown_message(std::string_view message) {
  return without_direction_controls(is_printable(message) ? std::string(message) : quote(message));
}

std::string shown_path(std::string_view path) { return path.empty() ? "(element)" : shown(path); }

std::string shown_ratio(uint64_t raw_bytes, uint64_t stored_bytes) {
  if (raw_bytes == 0 || stored_bytes == 0) return "-";
  return fmt::format("{:.2f}x", static_cast<double>(raw_bytes) / static_cast<double>(stored_bytes));
}

std::string counted(uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

void print_table(const Table& rows, std::string_view alignment, std::string_view indent) {
  std::vector<size_t> widths(alignment.size());
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], width_of(row[i]));
  }
  for (const auto& row : rows) {
    std::string line(indent);
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - width_of(row[i]), ' ');
      line += alignment[i] == '>' ? padding + row[i] : row[i] + padding;
      line += "  ";
    }
    line.erase(line.find_last_not_of(' ') + 1);
    fmt::print("{}\n", line);
  }
}

}  // namespace tensorstash::command
