// Preloaded into a process, this gives it the clock that clocks.py sets through the file named in $TEST_CLOCK.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

/// In nanoseconds. No wait lasts longer than LOOK before its caller looks at the clock again.
enum { SECOND = 1000000000, LOOK = 10000000 };

struct Setting {
  /// The real time at which the clock was stopped, or 0 while it runs.
  _Atomic int64_t stopped_at;
  _Atomic int64_t advanced;
};

static struct Setting* setting;
/// What this process has slept while the clock was stopped.
static _Atomic int64_t slept;
static __typeof__(pthread_cond_clockwait)* real_cond_clockwait;

__attribute__((constructor)) static void attach(void) {
  const int file = open(getenv("TEST_CLOCK"), O_RDONLY);
  setting = mmap(NULL, sizeof *setting, PROT_READ, MAP_SHARED, file, 0);
  if (setting == MAP_FAILED) abort();
  close(file);
  real_cond_clockwait = dlsym(RTLD_NEXT, "pthread_cond_clockwait");
}

static int64_t from_timespec(struct timespec time) { return time.tv_sec * SECOND + time.tv_nsec; }
static struct timespec to_timespec(int64_t time) { return (struct timespec){time / SECOND, time % SECOND}; }

static int64_t real(clockid_t clock) {
  struct timespec now;
  syscall(SYS_clock_gettime, clock, &now);
  return from_timespec(now);
}

static int64_t monotonic(void) {
  const int64_t stopped_at = setting->stopped_at;
  return (stopped_at != 0 ? stopped_at : real(CLOCK_MONOTONIC)) + setting->advanced + slept;
}

int clock_gettime(clockid_t clock, struct timespec* out) {
  // Other libraries may ask before this one is attached.
  if (clock != CLOCK_MONOTONIC || setting == NULL) return (int)syscall(SYS_clock_gettime, clock, out);
  *out = to_timespec(monotonic());
  return 0;
}

time_t time(time_t* out) {
  const time_t now = (real(CLOCK_REALTIME) + (setting != NULL ? setting->advanced : 0)) / SECOND;
  return out != NULL ? *out = now : now;
}

int nanosleep(const struct timespec* time, struct timespec* left) {
  if (setting->stopped_at == 0) return (int)syscall(SYS_nanosleep, time, left);
  slept += from_timespec(*time);
  return 0;
}

int pthread_cond_clockwait(pthread_cond_t* condition, pthread_mutex_t* mutex, clockid_t clock,
                           const struct timespec* deadline) {
  if (clock != CLOCK_MONOTONIC) return real_cond_clockwait(condition, mutex, clock, deadline);
  const struct timespec soon = to_timespec(real(clock) + LOOK);
  const int outcome = real_cond_clockwait(condition, mutex, clock, &soon);
  return monotonic() >= from_timespec(*deadline) ? outcome : 0;
}

int timerfd_settime(int timer, int flags, const struct itimerspec* wanted, struct itimerspec* old) {
  struct itimerspec capped = *wanted;
  if (flags == 0 && from_timespec(wanted->it_value) > LOOK) capped.it_value = to_timespec(LOOK);
  return (int)syscall(SYS_timerfd_settime, timer, flags, &capped, old);
}
