#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>

namespace tensorstash {

/// A bar on standard error, if that is a terminal. It is gone when the work ends. Thread-safe.
class ProgressBar {
 public:
  explicit ProgressBar(std::string_view name);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void show(uint64_t done, uint64_t total);

 private:
  std::string label_;
  bool visible_;
  std::atomic<int> percent_ = -1;
};

}  // namespace tensorstash
