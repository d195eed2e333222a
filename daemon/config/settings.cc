#include "daemon/config/settings.h"

#include <cstdlib>
#include <set>

#include "codec/fail.h"
#include "daemon/config/settings_file.h"
#include "daemon/remote/remotes.h"

namespace tensorstash::daemon {
namespace {

using std::filesystem::path;

void apply_options(const SettingOptions& options, Settings& settings) {
  const path& here = options.working_folder;
  const char* option = "--data";
  try {
    // The shell has had its say on a "~" in it.
    if (!options.data.empty()) settings.data = here / options.data;
    option = "--listen";
    if (!options.listen.empty()) settings.listen.clear();
    for (const std::string& text : options.listen) settings.listen.push_back(parse_listen_address(text, here));
    option = "--http";
    if (!options.http.empty()) settings.http = parse_http_address(options.http);
    option = "--remote";
    if (!options.remote.empty()) Remotes::check_url(settings.remote = options.remote);
  } catch (const Error& error) {
    if (error.code() == Code::unavailable) throw;
    throw BadSettings(fmt::format("{}: {}", option, error.what()));
  }
  settings.verbose = settings.verbose || options.verbose;
}

std::set<std::string> texts_of(const std::vector<Address>& addresses) {
  std::set<std::string> texts;
  for (const Address& address : addresses) texts.insert(address.text());
  return texts;
}

void check_port(const Address& address) {
  if (address.port == 0) fail(Code::invalid_argument, "the port must be from 1 to 65535");
}

}  // namespace

path parse_path(const std::string& text, const path& base) {
  if (text.empty() || !is_printable(text)) fail(Code::invalid_argument, "{} is not a path", quote(text));
  if (!text.starts_with('~')) return base / text;
  const char* home = std::getenv("HOME");  // NOLINT(concurrency-mt-unsafe)
  if (!text.starts_with("~/") || home == nullptr) {
    fail(Code::invalid_argument, "cannot tell which home folder {} means; write the whole path", quote(text));
  }
  return base / home / text.substr(2);
}

path real_folder(const path& folder) {
  std::error_code unreachable;
  path real = std::filesystem::weakly_canonical(folder, unreachable);
  if (unreachable) real = folder;
  return real.has_filename() ? real : real.parent_path();
}

Address parse_listen_address(const std::string& text, const path& base) {
  Address address = Address::parse(text);
  if (address.kind == Address::Kind::tcp) {
    check_port(address);
    address.resolve();
  } else {
    address.path = parse_path(text.substr(text.find(':') + 1), base);
  }
  return address;
}

Address parse_http_address(const std::string& text) {
  std::string_view rest = text;
  if (rest.starts_with("http://")) rest.remove_prefix(rest.find("//") + 2);
  if (rest.ends_with('/')) rest.remove_suffix(1);
  const std::optional<Address> address = Address::parse_host_and_port(rest);
  if (!address) fail(Code::invalid_argument, R"({} is not HOST:PORT, as in "127.0.0.1:7879")", quote(text));
  check_port(*address);
  address->resolve_anywhere();
  return *address;
}

Settings load_settings(const SettingOptions& options) {
  Settings settings = options.config.empty() ? Settings() : read_settings_file(options.config);
  apply_options(options, settings);
  if (settings.data.empty()) throw BadSettings("there is no folder to store in; give --data DIR, or set \"data\"");
  settings.data = real_folder(settings.data);
  return settings;
}

std::vector<std::string> changes_for_restart(const Settings& running, const Settings& wanted) {
  const auto http_of = [](const Settings& settings) { return settings.http ? settings.http->text() : ""; };
  std::vector<std::string> keys;
  if (running.data != wanted.data) keys.emplace_back("data");
  if (texts_of(running.listen) != texts_of(wanted.listen)) keys.emplace_back("listen");
  if (http_of(running) != http_of(wanted)) keys.emplace_back("http");
  if (running.remote != wanted.remote) keys.emplace_back("remote");
  return keys;
}

}  // namespace tensorstash::daemon
