#include "client/embedded.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <thread>

#include "client/interrupt.h"
#include "codec/fail.h"
#include "system/address.h"

namespace tensorstash {
namespace {

constexpr const char* idle_exit_seconds = "60";

/// In a session of its own, so that Ctrl-C spares it, and with none of this process's descriptors but `errors`.
pid_t spawn(const std::string& program, const std::filesystem::path& folder, int errors) {
  posix_spawn_file_actions_t files;
  ::posix_spawn_file_actions_init(&files);
  ::posix_spawn_file_actions_adddup2(&files, errors, STDERR_FILENO);
  ::posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  ::posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  ::posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);

  const std::array<const char*, 7> arguments = {program.c_str(), "--data",          folder.c_str(), "--detach",
                                                "--idle-exit",   idle_exit_seconds, nullptr};
  pid_t child = 0;
  const int error =
      ::posix_spawnp(&child, program.c_str(), &files, &attributes, const_cast<char* const*>(arguments.data()), environ);
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&files);
  if (error != 0) {
    fail(Code::unavailable, "cannot run {}: {}", quote(program), std::generic_category().message(error));
  }
  return child;
}

/// The exit status, or 0 if the program does not keep its children's.
int wait_for(pid_t child) {
  int status = 0;
  while (::waitpid(child, &status, WNOHANG) == 0) {
    std::this_thread::sleep_for(std::chrono::microseconds(500));
    try {
      check_interrupt();
    } catch (const Interrupted&) {
      std::thread([child] { ::waitpid(child, nullptr, 0); }).detach();
      throw;
    }
  }
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

/// Throws the error in the daemon's last words, which are "tensorstashd: CODE: message".
[[noreturn]] void fail_as_reported(std::string output, int status) {
  while (output.ends_with('\n')) output.pop_back();
  for (auto code = Code::invalid_argument; code <= Code::unimplemented;
       code = static_cast<Code>(static_cast<int>(code) + 1)) {
    const std::string prefix = fmt::format("tensorstashd: {}: ", name_of(code));
    if (const size_t at = output.find(prefix); at != std::string::npos)
      throw Error(code, output.substr(at + prefix.size()));
  }
  fail(Code::unavailable, "tensorstashd ended with status {}: {}", status, output);
}

}  // namespace

void start_daemon(const std::string& program, const std::filesystem::path& folder) {
  // A file in memory rather than a pipe, which could fill up or be held open by a fork.
  const Fd errors(::memfd_create("tensorstashd-errors", MFD_CLOEXEC));
  if (!errors) fail_errno("start the daemon");
  const int status = wait_for(spawn(program, folder, errors.get()));
  if (status != 0 && status != folder_busy_status) fail_as_reported(errors.read_all(), status);
}

}  // namespace tensorstash
