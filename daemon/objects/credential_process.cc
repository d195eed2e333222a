#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <nlohmann/json.hpp>

#include "codec/fail.h"
#include "daemon/objects/credentials.h"
#include "daemon/objects/text.h"
#include "system/fd.h"

namespace tensorstash::daemon {
namespace {

constexpr size_t output_bytes_max = 1 << 20;

/// A shell in a process group of its own, which is killed if the shell has not ended. Its errors may show secrets, and
/// go nowhere.
class Shell {
 public:
  Shell(const std::string& command, const Fd& output) {
    posix_spawn_file_actions_t files;
    ::posix_spawn_file_actions_init(&files);
    ::posix_spawn_file_actions_adddup2(&files, output.get(), STDOUT_FILENO);
    ::posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    ::posix_spawn_file_actions_addopen(&files, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    ::posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);
    posix_spawnattr_t attributes;
    ::posix_spawnattr_init(&attributes);
    sigset_t signals;
    ::sigemptyset(&signals);
    ::posix_spawnattr_setsigmask(&attributes, &signals);
    ::sigfillset(&signals);
    ::posix_spawnattr_setsigdefault(&attributes, &signals);
    ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    const std::array<const char*, 4> arguments = {"sh", "-c", command.c_str(), nullptr};
    const int number =
        ::posix_spawn(&pid_, "/bin/sh", &files, &attributes, const_cast<char* const*>(arguments.data()), environ);
    ::posix_spawnattr_destroy(&attributes);
    ::posix_spawn_file_actions_destroy(&files);
    if (number != 0) fail_errno("start the credential_process", number == ENOENT ? ENOEXEC : number);
  }
  Shell(const Shell&) = delete;
  Shell& operator=(const Shell&) = delete;
  ~Shell() {
    if (has_ended()) return;
    ::kill(-pid_, SIGKILL);
    while (::waitpid(pid_, nullptr, 0) < 0 && errno == EINTR) {
    }
  }

  bool has_ended() { return ended_ = ended_ || ::waitpid(pid_, &status_, WNOHANG) != 0; }
  int exit_status() const { return WIFSIGNALED(status_) ? 128 + WTERMSIG(status_) : WEXITSTATUS(status_); }

 private:
  pid_t pid_ = 0;
  int status_ = 0;
  bool ended_ = false;
};

std::string output_of(const std::string& command, const std::string& origin, Patience& patience) {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) fail_errno("start the credential_process");
  // The writing end stays open here: the shell's exit ends the wait, even if it leaves a helper behind.
  const Fd reader(ends[0]);
  const Fd writer(ends[1]);
  Shell shell(command, writer);
  std::string output;
  for (std::array<char, 4096> piece{};;) {
    const bool ended = shell.has_ended();
    pollfd readable{reader.get(), POLLIN, 0};
    if (::poll(&readable, 1, ended ? 0 : 5) > 0) {
      output.append(piece.data(), std::max<ssize_t>(0, ::read(reader.get(), piece.data(), piece.size())));
    } else if (ended) {
      break;
    }
    if (output.size() > output_bytes_max) fail(Code::invalid_argument, "{} printed more than 1 MiB", origin);
    if (patience.left() < Patience::Clock::duration::zero()) fail(Code::unavailable, "{} did not end in time", origin);
    patience.tick();
  }
  if (const int status = shell.exit_status(); status != 0) {
    fail(Code::permission_denied, "{} failed with status {}: {}", origin, status,
         status == 127 ? "its program was not found" : "run it by hand to see why");
  }
  return output;
}

}  // namespace

Credentials run_credential_process(const std::string& command, const std::string& origin, Patience& patience) {
  // The parser's exceptions would quote the text.
  const auto json = nlohmann::json::parse(output_of(command, origin, patience), nullptr, false);
  if (!json.is_object() || !json.contains("Version") || json["Version"] != 1) {
    fail(Code::invalid_argument, "{} did not print a JSON object with \"Version\": 1", origin);
  }
  const auto text = [&](const char* name) -> std::string {
    const auto found = json.find(name);
    if (found == json.end() || found->is_null()) return "";
    if (!found->is_string()) fail(Code::invalid_argument, "the {} from {} is not a string", name, origin);
    return found->get<std::string>();
  };
  Credentials credentials{Credentials::Source::process, origin, text("AccessKeyId"), text("SecretAccessKey"),
                          text("SessionToken")};
  if (const std::string expiration = text("Expiration"); !expiration.empty()) {
    credentials.expires = time_in(expiration);
    if (!credentials.expires) {
      fail(Code::invalid_argument, "the Expiration from {} is not a time like 2030-01-31T12:00:00Z", origin);
    }
  }
  return credentials;
}

}  // namespace tensorstash::daemon
