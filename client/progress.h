#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>

namespace tensorstash {

/// A bar on standard error, if that is a terminal. It is gone when the work ends. Thread-safe.
class Progress {
 public:
  explicit Progress(std::string_view name);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void show(uint64_t done, uint64_t total);

 private:
  std::string label_;
  bool visible_;
  std::atomic<int> percent_ = -1;
};

}  // namespace tensorstash
