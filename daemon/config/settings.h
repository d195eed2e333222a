#pragma once

#include <optional>
#include <string>
#include <vector>

#include "codec/error.h"
#include "daemon/store/space_limits.h"
#include "system/address.h"

namespace tensorstash::daemon {

/// The settings are at fault, so starting again will not help.
struct BadSettings : Error {
  explicit BadSettings(const std::string& message) : Error(Code::invalid_argument, message) {}
};

struct TlsSettings {
  /// Both or neither. With neither, the daemon makes its own.
  std::filesystem::path certificate;
  std::filesystem::path key;
  /// More host names and IP addresses for a certificate that the daemon makes.
  std::vector<std::string> names;
};

/// Its paths are absolute.
struct Settings {
  std::filesystem::path data;
  std::vector<Address> listen;
  std::optional<Address> http;
  std::string remote;
  bool verbose = false;
  TlsSettings tls;
  SpaceLimits space;
};

/// The options that stand for settings, as they were typed. Those that are empty were not given.
struct SettingOptions {
  /// Where relative paths start. A daemon that detaches leaves it.
  std::filesystem::path working_folder;
  std::filesystem::path config;
  std::string data;
  std::vector<std::string> listen;
  std::string http;
  std::string remote;
  bool verbose = false;
};

/// Reads the file, if any, and lets the options win. Changes nothing. Throws BadSettings, or Unavailable if a host or a
/// user cannot be looked up just now.
Settings load_settings(const SettingOptions& options);

/// The keys whose change takes effect only at the next start.
std::vector<std::string> changes_for_restart(const Settings& running, const Settings& wanted);

/// An absolute path with no links, dots or last slash, as far as it can be followed.
std::filesystem::path real_folder(const std::filesystem::path& folder);

// For the file and the options alike. These throw an Error, and take relative paths from `base`.
std::filesystem::path parse_path(const std::string& text, const std::filesystem::path& base);
Address parse_listen_address(const std::string& text, const std::filesystem::path& base);
Address parse_http_address(const std::string& text);

}  // namespace tensorstash::daemon
