#pragma once

#include <fmt/core.h>

#include <string>

#include "system/random.h"

namespace tensorstash::daemon {

constexpr size_t version_id_length = 32;
inline std::string new_version_id() { return fmt::format("{:016x}{:016x}", random_bits(), random_bits()); }
inline bool is_version_id(std::string_view text) {
  return text.size() == version_id_length && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

inline std::string segment_file_name(uint64_t id) { return fmt::format("{:016x}.segment", id); }
constexpr const char* index_file_name = "index";

}  // namespace tensorstash::daemon
