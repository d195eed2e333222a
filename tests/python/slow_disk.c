// Preloaded into a process, this gives it the slow disk that slow_disks.py sets in the folder $TEST_SLOW_DISK.
#define _GNU_SOURCE
#include <fcntl.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/// Until the next call.
static const char* path_of(const char* name) {
  static _Thread_local char path[4096];
  snprintf(path, sizeof path, "%s/%s", getenv("TEST_SLOW_DISK"), name);
  return path;
}

static int is_set(const char* name) { return access(path_of(name), F_OK) == 0; }

static void hold(const char* call) {
  for (; is_set(call); poll(NULL, 0, 10)) mkdir(path_of("waiting"), 0700);
}

/// Two seconds for each MiB that the file has grown by since this thread synced it.
static void write_back(int file) {
  static _Thread_local struct stat synced;
  struct stat now;
  if (!is_set("crawling") || fstat(file, &now) != 0) return;
  const struct timespec time = {(now.st_size - (now.st_ino == synced.st_ino ? synced.st_size : 0)) >> 19, 0};
  synced = now;
  if (time.tv_sec <= 0) return;
  nanosleep(&time, NULL);
  // Under a stopped clock that took no time, and other threads have yet to see what time it is.
  poll(NULL, 0, 100);
}

int fdatasync(int file) {
  write_back(file);
  return (int)syscall(SYS_fdatasync, file);
}

int fsync(int file) {
  write_back(file);
  return (int)syscall(SYS_fsync, file);
}

int futimens(int file, const struct timespec times[2]) {
  hold("touch");
  return (int)syscall(SYS_utimensat, file, NULL, times, 0);
}

int fcntl(int file, int command, ...) {
  va_list rest;
  va_start(rest, command);
  void* argument = va_arg(rest, void*);
  va_end(rest);
  if (command == F_OFD_SETLK) hold("lock");
  return (int)syscall(SYS_fcntl, file, command, argument);
}

int fcntl64(int file, int command, ...) __attribute__((alias("fcntl")));
