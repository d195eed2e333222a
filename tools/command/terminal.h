#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tensorstash::command {

/// Users' text as it is if that is safe and unambiguous, and otherwise quoted.
std::string shown(std::string_view text);
/// A message, which already quotes what it cites, escaped only if it holds control characters all the same.
std::string shown_message(std::string_view message);
/// A field's path, or "(element)" for the root.
std::string shown_path(std::string_view path);

/// Such as "2.50x".
std::string shown_ratio(uint64_t raw_bytes, uint64_t stored_bytes);
/// Such as "1 element" or "2 elements".
std::string counted(uint64_t count, std::string_view noun);

using Table = std::vector<std::vector<std::string>>;
/// `alignment` has a '<' or '>' for each column.
void print_table(const Table& rows, std::string_view alignment, std::string_view indent = {});

}  // namespace tensorstash::command
