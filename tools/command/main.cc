#include <fmt/core.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "tools/command/arguments.h"
#include "tools/command/completion.h"
#include "tools/command/report.h"
#include "tools/command/swap_bytes.h"
#include "tools/command/transfer.h"

namespace tensorstash::command {
namespace {

constexpr int exit_usage = 2;

/// Gives a bare path its scheme.
std::string full_address(std::string address) {
  const char* const inherited = std::getenv("TENSORSTASH_ADDRESS");
  if (address.empty() && inherited != nullptr) address = inherited;
  if (address.empty()) return address;
  std::error_code not_a_path;
  const auto file = std::filesystem::status(address, not_a_path);
  if (is_socket(file)) return "unix:" + address;
  const bool has_scheme = address.find(':') < address.find('/');
  return has_scheme && !is_directory(file) ? address : "folder:" + address;
}

Stash connect(const Arguments& arguments) {
  const auto daemon = std::filesystem::read_symlink("/proc/self/exe").replace_filename("tensorstashd");
  const ConnectOptions options{.ca = arguments.ca, .owner = arguments.owner, .daemon_program = daemon};
  const std::string address = full_address(arguments.address);
  // What brings data in may start a new store.
  constexpr std::string_view folder = "folder:";
  const bool brings_data = arguments.action == Action::pull || arguments.action == Action::import_files;
  return brings_data && address.starts_with(folder) ? Stash::serve(address.substr(folder.size()), options)
                                                    : Stash::connect(address, options);
}

void get(const Stash& stash, const std::string& name, int64_t index, Report& report) {
  const Dataset dataset = stash.dataset(name);
  const uint64_t position = static_cast<uint64_t>(index) + (index < 0 ? dataset.size() : 0);
  if (position >= dataset.size()) {
    throw std::out_of_range(
        fmt::format("index {} is out of bounds for {}, whose length is {}", index, quote(name), dataset.size()));
  }
  report.element(name, position, dataset[position]);
}

int run(const Arguments& arguments, Report& report) {
  if (arguments.action == Action::swap_bytes) {
    report.swapped(swap_model_bytes(arguments.from, arguments.to, arguments.top_level, arguments.force));
    return EXIT_SUCCESS;
  }
  const Stash stash = connect(arguments);
  const std::string name = arguments.name.value_or("");
  switch (arguments.action) {
    case Action::ls:
      report.listing(arguments.remote ? stash.list_remote() : stash.list(), arguments.remote);
      break;
    case Action::info:
      report.info(stash.info(name));
      break;
    case Action::get:
      get(stash, name, arguments.index, report);
      break;
    case Action::rm:
      arguments.remote ? stash.remove_remote(name) : stash.remove(name);
      report.removed(name);
      break;
    case Action::verify: {
      const Findings findings = verify(stash, arguments.name);
      report.verified(findings);
      return findings.ok() ? EXIT_SUCCESS : EXIT_FAILURE;
    }
    case Action::salvage:
      report.salvaged(salvage(stash, name, arguments.new_name));
      break;
    case Action::import_files:
      report.imported(name, import_dataset(stash, name, arguments));
      break;
    case Action::export_files:
      report.exported(name, arguments.paths[0], export_dataset(stash, name, arguments));
      break;
    case Action::swap_bytes:
      break;
    case Action::status:
      report.status(stash.address(), stash.status(), stash.list());
      break;
    case Action::share:
      if (arguments.grant) stash.share(name, *arguments.grant);
      report.access(stash.local_info(name));
      break;
    case Action::create_token:
      report.token_created(name, stash.create_token(name, arguments.write));
      break;
    case Action::list_tokens:
      report.tokens(stash.tokens());
      break;
    case Action::revoke_token:
      stash.revoke_token(name);
      report.token_revoked(name);
      break;
    case Action::certificate:
      report.certificate(stash.certificate());
      break;
    case Action::push:
      report.synced("pushed", sync_dataset(stash, &Stash::push, name, arguments.force));
      break;
    case Action::pull:
      report.synced("pulled", sync_dataset(stash, &Stash::pull, name, arguments.force));
      break;
    case Action::clean_remote:
      report.cleaned(stash.clean_remote(arguments.older_than));
      break;
  }
  return EXIT_SUCCESS;
}

int run(int argc, const char* const* argv) {
  Arguments arguments;
  const auto report = [&] { return arguments.json ? make_json_report() : make_text_report(); };
  try {
    if (argc > 1 && argv[1] == std::string_view("--complete")) {
      print_completions({argv + 2, argv + argc}, connect);
      return EXIT_SUCCESS;
    }
    const int status = parse_arguments(argc, argv, arguments) ? run(arguments, *report()) : EXIT_SUCCESS;
    if (std::fflush(stdout) != 0) throw std::system_error(errno, std::generic_category(), "cannot write the output");
    return status;
  } catch (const UsageError& error) {
    report()->error("Usage", fmt::format("{}; see tensorstash --help", error.what()));
    return exit_usage;
  } catch (const Error& error) {
    report()->error(name_of(error.code()), error.what());
  } catch (const std::out_of_range& error) {
    report()->error("IndexError", error.what());
  } catch (const std::exception& error) {
    report()->error("Error", error.what());
  }
  return EXIT_FAILURE;
}

}  // namespace
}  // namespace tensorstash::command

int main(int argc, char** argv) { return tensorstash::command::run(argc, argv); }
