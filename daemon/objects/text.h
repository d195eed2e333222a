#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <cstdlib>
#include <ctime>
#include <optional>
#include <string>
#include <string_view>

#include "codec/text.h"

namespace tensorstash::daemon {

inline std::string_view trim(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(blanks)));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

/// Whether `text` has only ASCII letters, digits and the characters in `others`.
inline bool is_made_of(std::string_view text, std::string_view others) {
  return std::ranges::all_of(text, [others](char c) {
    return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') ||
           others.find(c) != std::string_view::npos;
  });
}

/// The number that is the whole of `text`.
inline std::optional<uint64_t> number_in(std::string_view text, int base = 10) {
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

/// The seconds since 1970 of an RFC 3339 time, which is in UTC if it names no zone.
inline std::optional<int64_t> time_in(const std::string& text) {
  std::tm parts{};
  const char* rest = ::strptime(text.c_str(), "%Y-%m-%d", &parts);
  if (rest == nullptr || *rest == '\0') return {};
  rest = ::strptime(rest + 1, "%H:%M:%S", &parts);
  if (rest == nullptr) return {};
  while (*rest == '.' || (*rest >= '0' && *rest <= '9')) ++rest;
  std::tm zone{};
  if (*rest != '\0' && ::strptime(rest, "%z", &zone) == nullptr) return {};
  return ::timegm(&parts) - zone.tm_gmtoff;
}

/// An environment variable without blanks around it, or "" if it is not set.
inline std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return std::string(trim(value == nullptr ? "" : value));
}

}  // namespace tensorstash::daemon
