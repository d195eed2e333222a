#include "client/formats/braces.h"

#include <algorithm>
#include <charconv>
#include <climits>
#include <optional>

#include "codec/fail.h"

namespace tensorstash::formats {
namespace {

constexpr uint64_t patterns_max = 1'000'000;

void check_count(uint64_t count) {
  if (count > patterns_max) fail(Code::out_of_range, "the braces in a path stand for over {} names", patterns_max);
}

std::optional<uint64_t> number_in(std::string_view text) {
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

/// None if what is between the braces is neither a list nor a range.
std::vector<std::string> alternatives_in(std::string_view body) {
  std::vector<std::string> alternatives;
  if (body.find(',') != std::string_view::npos) {
    for (size_t start = 0; start <= body.size(); start += alternatives.back().size() + 1) {
      alternatives.emplace_back(body.substr(start, body.find(',', start) - start));
    }
  } else if (const size_t dots = body.find(".."); dots != std::string_view::npos) {
    const std::string_view left = body.substr(0, dots);
    const std::string_view right = body.substr(dots + 2);
    const std::optional<uint64_t> from = number_in(left);
    const std::optional<uint64_t> to = number_in(right);
    if (!from || !to) return {};
    const auto is_padded = [](std::string_view digits) { return digits.size() > 1 && digits[0] == '0'; };
    const size_t width = is_padded(left) || is_padded(right) ? std::max(left.size(), right.size()) : 1;
    const auto [least, most] = std::minmax(*from, *to);
    check_count(most - least);
    for (uint64_t i = 0; i <= most - least; ++i) alternatives.push_back(fmt::format("{:0{}}", least + i, width));
  }
  return alternatives;
}

/// Expands the first braces to close, and so the innermost. `pattern` is one of `siblings` that are still to be
/// expanded.
void expand(const std::string& pattern, uint64_t siblings, std::vector<std::string>& patterns) {
  std::vector<size_t> opens;
  for (size_t at = 0; at < pattern.size(); ++at) {
    if (pattern[at] == '\\') {
      ++at;
    } else if (pattern[at] == '{') {
      opens.push_back(at);
    } else if (pattern[at] == '}' && !opens.empty()) {
      const size_t open = opens.back();
      opens.pop_back();
      const std::vector<std::string> alternatives = alternatives_in(pattern.substr(open + 1, at - open - 1));
      if (alternatives.empty()) continue;
      check_count(siblings *= alternatives.size());
      for (const std::string& each : alternatives) {
        expand(pattern.substr(0, open) + each + pattern.substr(at + 1), siblings, patterns);
      }
      return;
    }
  }
  patterns.push_back(pattern);
  check_count(patterns.size());
}

}  // namespace

std::vector<std::string> expand_braces(const std::string& pattern) {
  if (pattern.size() >= PATH_MAX) return {pattern};
  std::vector<std::string> patterns;
  expand(pattern, 1, patterns);
  return patterns;
}

}  // namespace tensorstash::formats
