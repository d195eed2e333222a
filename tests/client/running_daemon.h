#pragma once

#include <gtest/gtest.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <thread>

#include "client/stash.h"

namespace tensorstash {

/// Runs tensorstashd as a child, so that its exit status, and with it any sanitizer's report, fails the test.
class RunningDaemon : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_NE(::mkdtemp(folder_.data()), nullptr);
    start();
  }
  void TearDown() override {
    stop();
    std::filesystem::remove_all(folder_);
  }

  void start() {
    const std::array<const char*, 4> arguments = {TENSORSTASHD, "--data", folder_.c_str(), nullptr};
    ASSERT_EQ(::posix_spawn(&pid_, TENSORSTASHD, nullptr, nullptr, const_cast<char* const*>(arguments.data()), environ),
              0);
    for (int tries = 0;; ++tries) {
      try {
        connect();
        return;
      } catch (const Error& error) {
        ASSERT_LT(tries, 6000) << error.what();
        std::this_thread::sleep_for(std::chrono::milliseconds(5));
      }
    }
  }
  void stop() const {
    int status = -1;
    ::kill(pid_, SIGTERM);
    ::waitpid(pid_, &status, 0);
    EXPECT_EQ(status, 0);
  }

  Stash connect(ReadPath path = ReadPath::mapped) const {
    return Stash::connect("unix:" + folder_ + "/socket", {.decode = path});
  }

 private:
  std::string folder_ = testing::TempDir() + "tensorstash-XXXXXX";
  pid_t pid_ = 0;
};

}  // namespace tensorstash
