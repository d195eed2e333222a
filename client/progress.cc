#include "client/progress.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdio>

#include "codec/error.h"

namespace tensorstash {
namespace {

constexpr const char* clear_line = "\r\033[K";
constexpr int bar_columns = 25;
/// A line that wrapped could not be drawn over.
constexpr int label_columns = 40;

}  // namespace

ProgressBar::ProgressBar(std::string_view name)
    : label_(is_printable(name) ? std::string(name) : quote(name)), visible_(isatty(STDERR_FILENO) == 1) {}

ProgressBar::~ProgressBar() {
  if (percent_ >= 0) std::fputs(clear_line, stderr);
}

void ProgressBar::show(uint64_t done, uint64_t total) {
  if (!visible_ || total == 0) return;
  const auto percent = static_cast<int>(100 * done / total);
  if (percent_.exchange(percent) == percent) return;
  const std::string bar(static_cast<size_t>(percent * bar_columns / 100), '#');
  std::fputs(
      fmt::format("{}[{:<{}}] {:.{}}: {}%", clear_line, bar, bar_columns, label_, label_columns, percent).c_str(),
      stderr);
}

}  // namespace tensorstash
