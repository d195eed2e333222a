#pragma once

#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

#include "codec/bytes.h"

namespace tensorstash {

/// Throws the Error that suits `number`, as "cannot <action>: <reason>".
[[noreturn]] void fail_errno(std::string_view action, int number = errno);

/// Owns a descriptor.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(other.release()) {}
  Fd& operator=(Fd&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Fd();

  /// Throws, naming the path. The descriptor is closed on exec, and a new file is private.
  static Fd open(const std::filesystem::path& path, int flags);

  int get() const { return fd_; }
  int release() { return std::exchange(fd_, -1); }
  explicit operator bool() const { return fd_ >= 0; }

  uint64_t size() const;
  /// Fills `out` from `offset`, or as much of it as the file has. Returns how much that was.
  size_t read_at(uint64_t offset, MutableBytes out) const;
  void write_at(uint64_t offset, Bytes bytes) const;
  /// Up to `count` bytes from `offset`; fewer only at the end of the file.
  std::string read(uint64_t offset, uint64_t count) const;
  std::string read_all() const { return read(0, size()); }

 private:
  int fd_ = -1;
};

}  // namespace tensorstash
