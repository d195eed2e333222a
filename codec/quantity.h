#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <optional>
#include <string>

#include "codec/fail.h"

// Sizes and times as people type them. Case and spaces around a unit do not matter.

namespace tensorstash {
namespace quantity {

struct Term {
  long double number = 0;
  /// In lower case.
  std::string unit;
};

inline bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

inline void skip_spaces(std::string_view& text) {
  constexpr std::string_view no_break_space = "\xc2\xa0";
  while (text.starts_with(' ') || text.starts_with('\t') || text.starts_with(no_break_space)) {
    text.remove_prefix(text.starts_with(no_break_space) ? no_break_space.size() : 1);
  }
}

/// Takes a number and the letters after it off `text`.
inline std::optional<Term> take_term(std::string_view& text) {
  Term term;
  long double scale = 1;
  bool has_digit = false;
  skip_spaces(text);
  for (bool after_point = false; !text.empty() && (is_digit(text[0]) || (text[0] == '.' && !after_point));
       text.remove_prefix(1)) {
    if (text[0] == '.') {
      after_point = true;
      continue;
    }
    has_digit = true;
    term.number = 10 * term.number + (text[0] - '0');
    if (after_point) scale *= 10;
  }
  term.number /= scale;
  skip_spaces(text);
  for (; !text.empty() && (text[0] | ' ') >= 'a' && (text[0] | ' ') <= 'z'; text.remove_prefix(1)) {
    term.unit += static_cast<char>(text[0] | ' ');
  }
  skip_spaces(text);
  return has_digit ? std::optional(term) : std::nullopt;
}

/// "1,500" is two different numbers, depending on the country.
inline void refuse_comma(std::string_view text) {
  if (text.find(',') != std::string_view::npos) {
    fail(Code::invalid_argument, "{} has a comma; write a fraction with a point, and thousands with nothing between",
         quote(text));
  }
}

inline std::optional<long double> bytes_in(const std::string& unit) {
  if (unit.empty() || unit == "b" || unit == "byte" || unit == "bytes") return 1;
  const size_t power = std::string_view("kmgtp").find(unit[0]);
  const std::string rest = unit.substr(1);
  if (power == std::string_view::npos || !(rest.empty() || rest == "i" || rest == "ib" || rest == "b")) return {};
  return std::pow(rest == "b" ? 1000.0L : 1024.0L, static_cast<long double>(power + 1));
}

inline std::optional<long double> seconds_in(const std::string& unit) {
  struct Unit {
    std::string_view names;
    int seconds;
  };
  constexpr std::array<Unit, 5> units = {{{" s sec secs second seconds ", 1},
                                          {" m min mins minute minutes ", 60},
                                          {" h hr hrs hour hours ", 3600},
                                          {" d day days ", 24 * 3600},
                                          {" w week weeks ", 7 * 24 * 3600}}};
  for (const auto& [names, seconds] : units) {
    if (names.find(' ' + unit + ' ') != std::string_view::npos) return seconds;
  }
  return std::nullopt;
}

}  // namespace quantity

/// In bytes. As for `du` and `df`, K, M, G, T and P, and KiB to PiB, are powers of 1024, and KB to PB are powers of
/// 1000. A number with no unit is bytes, unless it is so small that the unit must have been forgotten.
/// Throws InvalidArgument.
inline uint64_t parse_size(std::string_view text) {
  quantity::refuse_comma(text);
  std::string_view rest = text;
  const auto term = quantity::take_term(rest);
  const auto unit = term && rest.empty() ? quantity::bytes_in(term->unit) : std::nullopt;
  if (!term || !unit) {
    fail(Code::invalid_argument, R"({} is not a size; write it like "500G" or "1.5 TiB")", quote(text));
  }
  const long double bytes = term->number * *unit;
  if (term->unit.empty() && bytes > 0 && bytes < 0x1p20L) {
    fail(Code::invalid_argument, R"({} has no unit; write it like "500G" or "1.5 TiB")", quote(text));
  }
  if (!(bytes < 0x1p63L)) fail(Code::invalid_argument, "the size {} is too large", quote(text));
  return static_cast<uint64_t>(std::round(bytes));
}

/// Takes "30d", "1.5 hours" or "1h 30m": seconds, minutes, hours, days and weeks. Only 0 needs no unit.
/// Throws InvalidArgument.
inline std::chrono::seconds parse_duration(std::string_view text) {
  constexpr long double century = 100 * 366 * 24 * 3600.0L;
  quantity::refuse_comma(text);
  long double seconds = 0;
  std::string_view rest = text;
  do {
    const size_t start = text.size() - rest.size();
    const auto term = quantity::take_term(rest);
    if (term && term->number == 0 && term->unit.empty() && start == 0 && rest.empty()) break;
    const auto unit = term ? quantity::seconds_in(term->unit) : std::nullopt;
    if (!term || !unit) {
      fail(Code::invalid_argument, R"({} is not a time; write it like "30d" or "1h 30m", in s, m, h, d or w)",
           quote(text));
    }
    if (term->unit == "m" && text.find_first_of("mM", start) == text.find('M', start)) {
      fail(Code::invalid_argument, R"(the M in {} could be minutes or months; write "min", or give it in days)",
           quote(text));
    }
    seconds += term->number * *unit;
  } while (!rest.empty());
  if (!(seconds <= century)) fail(Code::invalid_argument, "the time {} is over 100 years", quote(text));
  return std::chrono::seconds(std::llround(seconds));
}

}  // namespace tensorstash
