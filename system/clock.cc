#include "system/clock.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <sstream>

namespace tensorstash {
namespace {

using std::chrono::milliseconds;

milliseconds since_boot() {
  timespec now{};
  ::clock_gettime(CLOCK_BOOTTIME, &now);
  return milliseconds(now.tv_sec * 1000 + now.tv_nsec / 1'000'000);
}

/// The kernel's own figure is only good to a clock tick, which is longer than a forked child may live.
milliseconds forked;
[[maybe_unused]] const int watches_forks = ::pthread_atfork(nullptr, nullptr, [] { forked = since_boot(); });

/// Since boot, rounded up.
milliseconds start_of_process() {
  std::ostringstream status;
  status << std::ifstream("/proc/self/stat").rdbuf();
  // It is the 20th field after the program's name.
  std::istringstream fields(status.str().substr(status.str().rfind(')') + 1));
  std::string skipped;
  for (int i = 1; i < 20; ++i) fields >> skipped;
  int64_t ticks = 0;
  return fields >> ticks ? milliseconds((ticks + 1) * 1000 / ::sysconf(_SC_CLK_TCK)) : since_boot();
}

}  // namespace

milliseconds process_age() {
  static const milliseconds executed = start_of_process();
  return std::max(since_boot() - (forked == milliseconds() ? executed : forked), milliseconds());
}

}  // namespace tensorstash
