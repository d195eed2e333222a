#include "tools/command/terminal.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>

#include "codec/error.h"

namespace tensorstash::command {
namespace {

/// The columns that `text` takes in a terminal, found from how much fmt would pad it.
size_t width_of(std::string_view text) {
  const size_t padded_width = 2 * text.size();
  return padded_width - (fmt::formatted_size("{:{}}", text, padded_width) - text.size());
}

/// Whether `quote` has more to escape than quotation marks and backslashes.
bool has_controls(std::string_view text) {
  return quote(text).size() != text.size() + 2 + std::ranges::count(text, '"') + std::ranges::count(text, '\\');
}

}  // namespace

std::string shown(std::string_view text) {
  const bool plain = !text.empty() && !has_controls(text) && text[0] != '"' && text[0] != ' ' && text.back() != ' ';
  return plain ? std::string(text) : quote(text);
}

std::string shown_message(std::string_view message) {
  return has_controls(message) ? quote(message) : std::string(message);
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
