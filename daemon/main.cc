#include <fcntl.h>
#include <malloc.h>
#include <spdlog/sinks/rotating_file_sink.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <csignal>

#include "codec/fail.h"
#include "codec/limits.h"
#include "daemon/remote/remotes.h"
#include "daemon/server/server.h"
#include "daemon/store/store.h"

namespace tensorstash::daemon {
namespace {

struct Arguments {
  std::string folder;
  std::vector<std::string> listen;
  unsigned idle_exit_seconds = 0;
  bool detach = false;
  bool verbose = false;
};

std::vector<Address> addresses_of(const Arguments& arguments, const ServerOptions& options) {
  std::vector<Address> addresses = {{.kind = Address::Kind::folder, .path = options.folder}};
  for (const std::string& text : arguments.listen) {
    Address address = Address::parse(text);
    const bool is_own_socket = address.kind != Address::Kind::tcp &&
                               std::filesystem::weakly_canonical(address.socket_path()) == addresses[0].socket_path();
    if (!is_own_socket) addresses.push_back(std::move(address));
  }
  return addresses;
}

void prepare_process() {
  ::umask(077);
  // A closed socket and a file size limit each give an error instead.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &files);
  // Fixed, so that frame buffers go back to the system after a burst of clients.
  ::mallopt(M_MMAP_THRESHOLD, 512 * limits::KiB);
  ::mallopt(M_TRIM_THRESHOLD, 4 * limits::MiB);
}

void detach(const Path& folder) {
  if (::daemon(0, 0) != 0) fail_errno("detach");
  try {
    spdlog::default_logger()->sinks() = {
        std::make_shared<spdlog::sinks::rotating_file_sink_mt>(folder / "daemon.log", limits::MiB, 1)};
  } catch (const spdlog::spdlog_ex&) {
    // On a full disk, serving without a log beats not serving.
  }
}

void run(const Arguments& arguments) {
  prepare_process();
  ServerOptions options{.folder = std::filesystem::weakly_canonical(std::filesystem::absolute(arguments.folder))};
  if (!options.folder.has_filename()) options.folder = options.folder.parent_path();
  if (arguments.idle_exit_seconds > 0) options.idle_exit = std::chrono::seconds(arguments.idle_exit_seconds);
  const std::vector<Address> addresses = addresses_of(arguments, options);

  Disk disk;
  const FolderLock lock(disk, options.folder);
  Store store(disk, options.folder);
  std::list<Listener> listeners(addresses.begin(), addresses.end());
  if (arguments.detach) detach(options.folder);
  spdlog::info("tensorstashd {} is serving {}", TENSORSTASH_VERSION, quote(options.folder.native()));
  Tokens tokens(disk, options.folder);
  Remotes remotes(disk, store, options.folder, {});
  Monitor monitor(store, options.folder, {});
  const auto certificate = []() -> std::string { fail(Code::not_found, "this daemon has no certificate"); };
  serve({store, tokens, monitor, remotes, certificate}, lock, listeners, options);
  spdlog::info("stopped");
}

int parse_and_run(int argc, char** argv) {
  Arguments arguments;
  CLI::App app("Stores tensors that clients stream to it, compressed, and serves them back verified.", "tensorstashd");
  app.set_version_flag("--version", "tensorstashd " TENSORSTASH_VERSION);
  app.add_option("--data", arguments.folder, "The folder to store in; made if it is missing")
      ->type_name("DIR")
      ->required();
  app.add_option("--listen", arguments.listen, "unix:PATH or tcp://127.0.0.1:PORT, besides DIR/socket; may be repeated")
      ->type_name("ADDRESS");
  app.add_option("--idle-exit", arguments.idle_exit_seconds, "Stop after this long with no client")
      ->type_name("SECONDS");
  app.add_flag("--detach", arguments.detach, "Go to the background once ready, and log to DIR/daemon.log");
  app.add_flag("--verbose", arguments.verbose, "Also log refusals and sealed datasets");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  spdlog::default_logger()->sinks() = {std::make_shared<spdlog::sinks::stderr_sink_mt>()};
  spdlog::set_level(arguments.verbose ? spdlog::level::debug : spdlog::level::info);
  spdlog::flush_on(spdlog::level::debug);
  run(arguments);
  return 0;
}

int report(Code code, const char* message, int status) {
  std::fprintf(stderr, "tensorstashd: %s: %s\n", name_of(code).data(), message);
  return status;
}

int run_and_report(int argc, char** argv) {
  try {
    return parse_and_run(argc, argv);
  } catch (const FolderBusy& error) {
    return report(error.code(), error.what(), folder_busy_status);
  } catch (const Error& error) {
    return report(error.code(), error.what(), 1);
  } catch (const std::filesystem::filesystem_error& error) {
    const bool denied = error.code() == std::errc::permission_denied;
    return report(denied ? Code::permission_denied : Code::unavailable, error.what(), 1);
  } catch (const std::exception& error) {
    return report(Code::unavailable, error.what(), 1);
  }
}

}  // namespace
}  // namespace tensorstash::daemon

int main(int argc, char** argv) { return tensorstash::daemon::run_and_report(argc, argv); }
