#include "daemon/monitor/overview.h"

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>

#include "codec/fail.h"

namespace tensorstash::daemon {

uint64_t Overview::counter(std::string_view name) const {
  const auto found = std::ranges::find(counters, name, &Counter::name);
  return found == counters.end() ? 0 : found->value;
}

std::string legible(std::string_view text) {
  std::string shown = is_printable(text) ? std::string(text) : quote(text);
  if (shown.find_first_of("\xd8\xe2") == std::string::npos) return shown;
  boost::replace_all(shown, "\xd8\x9c", "\\u061c");
  for (const int low : {0x0e, 0x0f, 0x2a, 0x2b, 0x2c, 0x2d, 0x2e, 0x66, 0x67, 0x68, 0x69}) {
    const std::string encoded = {'\xe2', static_cast<char>(0x80 | low >> 6), static_cast<char>(0x80 | (low & 0x3f))};
    boost::replace_all(shown, encoded, fmt::format("\\u20{:02x}", low));
  }
  return shown;
}

}  // namespace tensorstash::daemon
