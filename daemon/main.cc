#include <fmt/core.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sysexits.h>

#include <CLI/CLI.hpp>
#include <csignal>

#include "daemon/backup/backup.h"
#include "daemon/server/daemon.h"
#include "daemon/server/log.h"
#include "daemon/store/folder_lock.h"

namespace tensorstash::daemon {
namespace {

constexpr const char* system_settings = "/etc/tensorstash/tensorstash.toml";
constexpr int usage_status = 2;

struct Arguments {
  DaemonOptions daemon;
  std::string config;
  std::optional<std::string> backup;
  unsigned idle_exit_seconds = 0;
  bool check_config = false;
};

void describe_options(CLI::App& app, Arguments& arguments) {
  SettingOptions& settings = arguments.daemon.settings;
  app.set_version_flag("--version", "tensorstashd " TENSORSTASH_VERSION);
  app.add_option("--config", arguments.config, "The file of settings; other options win over it")->type_name("FILE");
  app.add_flag("--check-config", arguments.check_config, "Check the settings, and exit without changing anything");
  app.add_option("--data", settings.data, "The folder to store in; made if it is missing")->type_name("DIR");
  app.add_option("--listen", settings.listen,
                 "unix:PATH, tls://HOST:PORT or tcp://127.0.0.1:PORT, besides DIR/socket; may be repeated")
      ->type_name("ADDRESS");
  app.add_option("--http", settings.http, "Serve metrics, a health check and a status page")->type_name("HOST:PORT");
  app.add_option("--remote", settings.remote, "s3://BUCKET/PREFIX or file:///PATH, to push to and pull from")
      ->type_name("URL");
  app.add_option("--backup", arguments.backup, "Copy the store to this folder and exit; a daemon may be serving it")
      ->type_name("DEST")
      ->excludes("--check-config");
  app.add_option("--idle-exit", arguments.idle_exit_seconds, "Stop after this long with no client")
      ->type_name("SECONDS");
  app.add_flag("--detach", arguments.daemon.detach, "Go to the background once ready, and log to DIR/daemon.log");
  app.add_flag("--verbose", settings.verbose, "Also log refusals and sealed datasets");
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
}

int parse_and_run(int argc, char** argv) {
  Arguments arguments;
  SettingOptions& settings = arguments.daemon.settings;
  CLI::App app("Stores tensors that clients stream to it, compressed, and serves them back verified.", "tensorstashd");
  describe_options(app, arguments);
  try {
    app.parse(argc, argv);
    if (arguments.backup == "") throw CLI::ValidationError("--backup", "the folder's name is empty");
    if (settings.data.empty() && arguments.config.empty()) {
      if (!arguments.check_config) throw CLI::RequiredError("--data or --config");
      arguments.config = system_settings;
    }
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : usage_status;
  }
  std::error_code deleted;
  settings.working_folder = std::filesystem::current_path(deleted);
  if (!arguments.config.empty()) settings.config = settings.working_folder / arguments.config;
  if (arguments.idle_exit_seconds > 0) arguments.daemon.idle_exit = std::chrono::seconds(arguments.idle_exit_seconds);

  prepare_process();
  start_logging();
  if (arguments.check_config) {
    check_settings(settings);
    fmt::print("{} is valid\n", settings.config.empty() ? "The command line" : quote(settings.config.native()));
  } else if (arguments.backup) {
    back_up(load_settings(settings).data, real_folder(settings.working_folder / *arguments.backup));
  } else {
    run_daemon(arguments.daemon);
  }
  return 0;
}

int report(Code code, const char* message, int status) {
  print_last_words(fmt::format("tensorstashd: {}: {}", name_of(code), message));
  return status;
}

int run_and_report(int argc, char** argv) {
  try {
    return parse_and_run(argc, argv);
  } catch (const BadSettings& error) {
    return report(error.code(), error.what(), EX_CONFIG);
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
