#include "daemon/objects/aws_profile.h"

#include <fcntl.h>
#include <iconv.h>
#include <pwd.h>
#include <unistd.h>

#include <array>
#include <sstream>

#include "codec/fail.h"
#include "daemon/objects/text.h"
#include "system/fd.h"

namespace tensorstash::daemon {
namespace {

using Sections = std::map<std::string, std::map<std::string, std::string>>;

constexpr uint64_t file_bytes_max = 16 << 20;

std::string expand_home(const std::string& path) {
  if (!path.starts_with("~/")) return path;
  std::string home = variable("HOME");
  std::array<char, 4096> strings{};
  passwd user{};
  passwd* found = nullptr;
  if (home.empty()) ::getpwuid_r(::geteuid(), &user, strings.data(), strings.size(), &found);
  return (found != nullptr ? found->pw_dir : home) + path.substr(1);
}

/// As UTF-8 with no byte-order mark. A file that is missing, or in a folder that is closed to us, is empty.
std::string read_text(const std::string& path) {
  if (::access(path.c_str(), F_OK) != 0) return "";
  const Fd file = Fd::open(path, O_RDONLY | O_NONBLOCK);
  if (file.size() > file_bytes_max) fail(Code::invalid_argument, "{} is too large to hold AWS settings", quote(path));
  std::string text = file.read_all();
  if (text.starts_with("\xef\xbb\xbf")) return text.substr(3);
  if (!text.starts_with("\xff\xfe") && !text.starts_with("\xfe\xff")) return text;
  std::string utf8(text.size() * 2, '\0');
  char* in = text.data();
  char* out = utf8.data();
  size_t in_left = text.size();
  size_t out_left = utf8.size();
  iconv_t converter = ::iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<intptr_t>(converter) != -1) {
    ::iconv(converter, &in, &in_left, &out, &out_left);
    ::iconv_close(converter);
  }
  if (in_left > 0) fail(Code::invalid_argument, "cannot read {} as UTF-16: save it as UTF-8", quote(path));
  return utf8.substr(0, utf8.size() - out_left);
}

std::string_view unquoted(std::string_view text) {
  const bool quoted = text.size() >= 2 && text.front() == text.back() && (text[0] == '"' || text[0] == '\'');
  return quoted ? text.substr(1, text.size() - 2) : text;
}

std::string_view without_comment(std::string_view text) {
  return trim(text.substr(0, std::min({text.find(" #"), text.find(" ;"), text.find("\t#"), text.find("\t;")})));
}

/// Not left to inih, which cuts lines at 200 bytes, where a session token takes a thousand, and knows no nesting.
Sections read_sections(const std::string& path) {
  Sections sections;
  std::map<std::string, std::string>* section = nullptr;
  std::string parent;
  size_t parent_indent = 0;
  std::istringstream lines(read_text(path));
  std::string raw;
  for (int number = 1; std::getline(lines, raw); ++number) {
    const std::string_view line = trim(raw);
    if (line.empty() || line[0] == '#' || line[0] == ';') continue;
    if (const size_t end = line.find(']'); line[0] == '[' && end != std::string_view::npos) {
      const std::string_view title = trim(line.substr(1, end - 1));
      const std::string_view kind = title.substr(0, title.find_first_of(" \t"));
      const std::string_view name = unquoted(trim(title.substr(kind.size())));
      section = &sections[name.empty() ? std::string(kind) : fmt::format("{} {}", kind, name)];
      parent.clear();
      continue;
    }
    const size_t equals = line.find_first_of("=:");
    if (section == nullptr || equals == std::string_view::npos) {
      // The line itself may be a secret.
      fail(Code::invalid_argument, "line {} of {} {}", number, quote(path),
           section == nullptr ? "comes before any profile: start the file with [default]" : "is not NAME = VALUE");
    }
    const std::string name = lower_case(trim(line.substr(0, equals)));
    std::string_view value = line.substr(equals + 1);
    value = name == "credential_process" ? trim(value) : unquoted(without_comment(value));
    const size_t indent = raw.find_first_not_of(" \t");
    if (!parent.empty() && indent > parent_indent) {
      (*section)[fmt::format("{}.{}", parent, name)] = value;
    } else {
      (*section)[name] = value;
      parent = value.empty() ? name : "";
      parent_indent = indent;
    }
  }
  return sections;
}

}  // namespace

std::string AwsProfile::Section::operator[](const std::string& name) const {
  const auto found = values.find(name);
  return found == values.end() ? "" : found->second;
}

AwsProfile::AwsProfile(const AwsVariables& variables) : variables_(variables) {
  std::string name = setting({"AWS_PROFILE", "AWS_DEFAULT_PROFILE"}, {});
  if (name.empty()) name = "default";
  std::vector<std::string> paths;
  if (const std::string folder = variable("CREDENTIALS_DIRECTORY"); !folder.empty()) paths.push_back(folder + "/aws");
  for (const auto& [override, usual] : {std::pair("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"),
                                        std::pair("AWS_CONFIG_FILE", "~/.aws/config")}) {
    const std::string path = variables[override];
    paths.push_back(expand_home(path.empty() ? usual : path));
  }
  std::string searched;
  for (const std::string& path : paths) {
    searched += (searched.empty() ? "" : " or ") + quote(path);
    Sections file = read_sections(path);
    for (const std::string& title : {"profile " + name, name}) {
      if (!file.contains(title)) continue;
      Section section{fmt::format("the profile {} in {}", quote(name), quote(path)), file[title]};
      section.values.merge(file["services " + section["services"]]);
      sections_.push_back(std::move(section));
    }
  }
  if (sections_.empty() && name != "default") {
    fail(Code::invalid_argument, "AWS_PROFILE names the profile {}, which is not in {}", quote(name), searched);
  }
}

std::string AwsProfile::setting(std::initializer_list<const char*> variables,
                                std::initializer_list<const char*> names) const {
  for (const char* name : variables) {
    if (std::string value = variables_[name]; !value.empty()) return value;
  }
  for (const Section& section : sections_) {
    for (const char* name : names) {
      if (std::string value = section[name]; !value.empty()) return value;
    }
  }
  return "";
}

std::string AwsProfile::region() const { return setting({"AWS_REGION", "AWS_DEFAULT_REGION"}, {"region"}); }

std::string AwsProfile::endpoint() const {
  return setting({"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"}, {"s3.endpoint_url", "endpoint_url"});
}

std::string AwsProfile::ca_bundle() const { return expand_home(setting({"AWS_CA_BUNDLE"}, {"ca_bundle"})); }

}  // namespace tensorstash::daemon
