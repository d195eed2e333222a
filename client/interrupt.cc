#include "client/interrupt.h"

#include <atomic>

#include "system/process.h"

namespace tensorstash {
namespace {
std::atomic<bool (*)()> interrupt_check = nullptr;
}

void set_interrupt_check(bool (*should_stop)()) { interrupt_check = should_stop; }

void check_interrupt() {
  const auto should_stop = interrupt_check.load();
  if (should_stop != nullptr && !is_background_thread() && should_stop()) throw Interrupted();
}

}  // namespace tensorstash
