#include "system/process.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <string>
#include <thread>

namespace tensorstash {
namespace {

std::atomic<uint64_t> generation = 1;
[[maybe_unused]] const int counts_forks = ::pthread_atfork(nullptr, nullptr, [] { ++generation; });

/// Lowers `cores` to a quota, where the streams hold one: "max" and -1 both mean that there is none.
void apply_quota(std::istream& quota_in, std::istream& period_in, unsigned& cores) {
  int64_t quota = 0;
  int64_t period = 0;
  if (quota_in >> quota && period_in >> period && quota > 0 && period > 0) {
    cores = static_cast<unsigned>(std::min<int64_t>(cores, (quota + period - 1) / period));
  }
}

}  // namespace

uint64_t process_generation() { return generation.load(std::memory_order_relaxed); }

unsigned usable_cores() {
  cpu_set_t allowed;
  unsigned cores = ::sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? static_cast<unsigned>(CPU_COUNT(&allowed))
                                                                         : std::thread::hardware_concurrency();
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const bool unified = line.starts_with("0::");
    if (!unified && line.find(":cpu,") == std::string::npos && line.find(":cpu:") == std::string::npos) continue;
    for (std::filesystem::path group = line.substr(line.find('/'));; group = group.parent_path()) {
      if (unified) {
        std::ifstream limit("/sys/fs/cgroup" + group.string() + "/cpu.max");
        apply_quota(limit, limit, cores);
      } else {
        std::ifstream quota("/sys/fs/cgroup/cpu" + group.string() + "/cpu.cfs_quota_us");
        std::ifstream period("/sys/fs/cgroup/cpu" + group.string() + "/cpu.cfs_period_us");
        apply_quota(quota, period, cores);
      }
      if (!group.has_relative_path()) break;
    }
  }
  return std::max(cores, 1U);
}

}  // namespace tensorstash
