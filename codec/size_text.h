#pragma once

#include <fmt/core.h>

#include <array>
#include <cstdint>
#include <string>

namespace tensorstash {

/// For people: three figures and a decimal unit, such as "1.25 GB".
inline std::string size_text(uint64_t bytes) {
  constexpr std::array units = {"B", "kB", "MB", "GB", "TB", "PB", "EB"};
  auto size = static_cast<double>(bytes);
  size_t unit = 0;
  for (; size >= 999.5; ++unit) size /= 1000;
  return fmt::format("{:.3g} {}", size, units.at(unit));
}

}  // namespace tensorstash
