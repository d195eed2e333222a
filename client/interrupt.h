#pragma once

#include <exception>

namespace tensorstash {

/// Thrown out of a wait that the program asked to stop.
struct Interrupted : std::exception {
  const char* what() const noexcept override { return "interrupted"; }
};

/// Sets a function that every wait on one of the program's own threads calls, when a signal arrives and at least ten
/// times a second. If it returns true, the wait throws Interrupted. The library holds no lock during the call.
void set_interrupt_check(bool (*should_stop)());

/// Throws Interrupted if the check says so. Does nothing on the library's own threads.
void check_interrupt();

}  // namespace tensorstash
