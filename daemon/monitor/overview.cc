#include "daemon/monitor/overview.h"

#include <algorithm>

#include "codec/error.h"

namespace tensorstash::daemon {

uint64_t Overview::counter(std::string_view name) const {
  const auto found = std::ranges::find(counters, name, &Counter::name);
  return found == counters.end() ? 0 : found->value;
}

std::string legible(std::string_view text) {
  std::string quoted = quote(text);
  const size_t marks = 2 + std::ranges::count(text, '"') + std::ranges::count(text, '\\');
  return quoted.size() == text.size() + marks ? std::string(text) : quoted;
}

}  // namespace tensorstash::daemon
