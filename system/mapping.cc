#include "system/mapping.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <mutex>

#include "codec/limits.h"
#include "system/process.h"

namespace tensorstash {
namespace {

const auto page_bytes = static_cast<size_t>(::sysconf(_SC_PAGESIZE));

thread_local volatile int mapped_reads = 0;
struct sigaction previous_action {};

void on_bus_error(int signal, siginfo_t* info, void* context) {
  if (info->si_code > 0 && mapped_reads > 0) {
    auto* address = static_cast<uint8_t*>(info->si_addr);
    uint8_t* page = address - reinterpret_cast<uintptr_t>(address) % page_bytes;
    if (::mmap(page, page_bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED) return;
  }
  if ((previous_action.sa_flags & SA_SIGINFO) != 0) return previous_action.sa_sigaction(signal, info, context);
  ::sigaction(SIGBUS, &previous_action, nullptr);
  ::raise(SIGBUS);
}

void install_handler() {
  struct sigaction action {};
  struct sigaction replaced {};
  action.sa_sigaction = on_bus_error;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  ::sigaction(SIGBUS, &action, &replaced);
  if (replaced.sa_sigaction != on_bus_error) previous_action = replaced;
}

/// One for each process, since a forked worker's set-up may replace the handler that it inherited.
struct Installation {
  std::once_flag once;
};

}  // namespace

Mapping::Mapping(const Fd& file, uint64_t bytes) {
  bytes = std::min(bytes, file.size());
  const size_t alignment = bytes >= huge_page_bytes ? huge_page_bytes : page_bytes;
  reserved_bytes_ = bytes + alignment + 2 * page_bytes;
  reserved_ = ::mmap(nullptr, reserved_bytes_, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (reserved_ == MAP_FAILED) fail_errno("reserve addresses for a file");
  auto* start = static_cast<uint8_t*>(reserved_) + (0 - reinterpret_cast<uintptr_t>(reserved_)) % alignment;
  if (::mmap(start, std::max<size_t>(bytes, 1), PROT_READ, MAP_SHARED | MAP_FIXED, file.get(), 0) == MAP_FAILED) {
    const int number = errno;
    ::munmap(reserved_, reserved_bytes_);
    fail_errno("map a file", number);
  }
  bytes_ = {start, bytes};
}

Mapping::~Mapping() { ::munmap(reserved_, reserved_bytes_); }

void Mapping::expect(Reads reads) const {
  ::madvise(const_cast<uint8_t*>(bytes_.data()), bytes_.size(),
            reads == Reads::everything ? MADV_HUGEPAGE : MADV_RANDOM);
}

void start_reading(Bytes mapped) {
  // One call reads no more than the device's read-ahead, which is rarely less than this.
  constexpr size_t step_bytes = 128 * limits::KiB;
  const size_t misalignment = reinterpret_cast<uintptr_t>(mapped.data()) % page_bytes;
  uint8_t* const start = const_cast<uint8_t*>(mapped.data()) - misalignment;
  const size_t size = mapped.size() + misalignment;
  for (size_t done = 0; done < size; done += step_bytes)
    ::madvise(start + done, std::min(step_bytes, size - done), MADV_WILLNEED);
}

MappedReads::MappedReads() {
  std::call_once(process_wide<Installation>().once, install_handler);
  mapped_reads = mapped_reads + 1;
}

MappedReads::~MappedReads() { mapped_reads = mapped_reads - 1; }

}  // namespace tensorstash
