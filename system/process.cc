#include "system/process.h"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <string>
#include <thread>

namespace tensorstash {
namespace {

thread_local bool is_background = false;

std::atomic<uint64_t> generation = 1;
[[maybe_unused]] const int counts_forks = ::pthread_atfork(nullptr, nullptr, [] { ++generation; });

/// Calls `visit(folder, unified)` for this process's control group under `controller`, and for each group above it.
template <typename Visit>
void for_each_control_group(const std::string& controller, Visit visit) {
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const bool unified = line.starts_with("0::");
    const size_t slash = line.find('/');
    const auto names = [&](char end) { return line.find(':' + controller + end) < slash; };
    if (slash == std::string::npos || !(unified || names(',') || names(':'))) continue;
    for (std::filesystem::path group = line.substr(slash);; group = group.parent_path()) {
      visit("/sys/fs/cgroup/" + (unified ? "" : controller) + group.string(), unified);
      if (!group.has_relative_path()) break;
    }
  }
}

}  // namespace

uint64_t process_generation() { return generation.load(std::memory_order_relaxed); }

bool is_background_thread() { return is_background; }

bool start_background_thread(const std::function<void()>& body) {
  sigset_t blocked;
  sigset_t previous;
  ::sigfillset(&blocked);
  for (const int fault : {SIGBUS, SIGSEGV, SIGFPE, SIGILL}) ::sigdelset(&blocked, fault);
  ::pthread_sigmask(SIG_SETMASK, &blocked, &previous);
  bool started = true;
  try {
    std::thread([body] {
      ::pthread_setname_np(::pthread_self(), "tensorstash");
      is_background = true;
      body();
    }).detach();
  } catch (const std::exception&) {
    started = false;
  }
  ::pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  return started;
}

unsigned usable_cores() {
  cpu_set_t allowed;
  unsigned cores = ::sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? static_cast<unsigned>(CPU_COUNT(&allowed))
                                                                         : std::thread::hardware_concurrency();
  for_each_control_group("cpu", [&](const std::string& folder, bool unified) {
    // "max" and -1 both mean that there is no quota.
    int64_t quota = 0;
    int64_t period = 0;
    if (unified) {
      std::ifstream(folder + "/cpu.max") >> quota >> period;
    } else {
      std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
      std::ifstream(folder + "/cpu.cfs_period_us") >> period;
    }
    if (quota > 0 && period > 0) cores = static_cast<unsigned>(std::min<int64_t>(cores, (quota + period - 1) / period));
  });
  return std::max(cores, 1U);
}

uint64_t usable_memory_bytes() {
  auto bytes = static_cast<uint64_t>(::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE));
  for_each_control_group("memory", [&](const std::string& folder, bool unified) {
    uint64_t limit = 0;
    if (std::ifstream(folder + (unified ? "/memory.max" : "/memory.limit_in_bytes")) >> limit)
      bytes = std::min(bytes, limit);
  });
  return bytes;
}

}  // namespace tensorstash
