#include "daemon/config/settings_file.h"

#include <fcntl.h>
#include <toml++/toml.h>

#include <algorithm>
#include <numeric>

#include "codec/limits.h"
#include "codec/quantity.h"
#include "daemon/access/users.h"
#include "daemon/remote/remotes.h"

namespace tensorstash::daemon {
namespace {

using std::filesystem::path;

constexpr size_t file_bytes_max = limits::MiB;
/// No value needs more, and the parser recurses on the parts of a key.
constexpr size_t dots_in_line_max = 1024;
constexpr std::string_view users_prefix = "space.users.";

/// One `key = value` of the file.
struct Entry {
  /// With its section, as in "space.total".
  std::string key;
  const toml::node* value = nullptr;
  uint32_t line = 0;
  /// The file's folder.
  const path* base = nullptr;

  std::string text() const {
    if (!value->is_string()) fail(Code::invalid_argument, "it takes text in quotes");
    return value->as_string()->get();
  }

  /// One alone needs no brackets.
  std::vector<std::string> texts() const {
    if (value->is_string()) return {text()};
    const toml::array* array = value->as_array();
    if (array == nullptr || !(array->empty() || array->is_homogeneous(toml::node_type::string))) {
      fail(Code::invalid_argument, R"(it takes a list of text in quotes, as in ["one", "two"])");
    }
    std::vector<std::string> all;
    for (const toml::node& item : *array) all.push_back(item.as_string()->get());
    return all;
  }

  bool flag() const {
    if (!value->is_boolean()) fail(Code::invalid_argument, "it takes true or false, with no quotes");
    return value->as_boolean()->get();
  }

  std::string quantity() const {
    if (value->is_integer()) return std::to_string(value->as_integer()->get());
    if (!value->is_string()) fail(Code::invalid_argument, "it takes a number and its unit, in quotes");
    return text();
  }

  bool says(const char* word) const { return value->is_string() && ::strcasecmp(text().c_str(), word) == 0; }

  std::optional<uint64_t> limit() const {
    return says("unlimited") ? std::nullopt : std::optional(parse_size(quantity()));
  }
};

/// Elsewhere 0 often means no limit. Here it would evict every cache.
template <typename T>
std::optional<T> nonzero(std::optional<T> limit, const char* word_for_none) {
  if (limit == T{0}) fail(Code::invalid_argument, R"(0 would leave nothing; for no limit, write "{}")", word_for_none);
  return limit;
}

struct Key {
  std::string_view name;
  void (*read)(const Entry&, Settings&);
};

constexpr std::array<Key, 12> keys = {{
    {"data", [](const Entry& entry, Settings& out) { out.data = parse_path(entry.text(), *entry.base); }},
    {"listen",
     [](const Entry& entry, Settings& out) {
       for (const std::string& text : entry.texts()) out.listen.push_back(parse_listen_address(text, *entry.base));
     }},
    {"http", [](const Entry& entry, Settings& out) { out.http = parse_http_address(entry.text()); }},
    {"remote", [](const Entry& entry, Settings& out) { Remotes::check_url(out.remote = entry.text()); }},
    {"verbose", [](const Entry& entry, Settings& out) { out.verbose = entry.flag(); }},
    {"tls.certificate",
     [](const Entry& entry, Settings& out) { out.tls.certificate = parse_path(entry.text(), *entry.base); }},
    {"tls.key", [](const Entry& entry, Settings& out) { out.tls.key = parse_path(entry.text(), *entry.base); }},
    {"tls.names",
     [](const Entry& entry, Settings& out) {
       out.tls.names = entry.texts();
       for (const std::string& name : out.tls.names) {
         if (!is_ip_address(name) && !is_host_name(name)) {
           fail(Code::invalid_argument, "{} is not a host name or an IP address", quote(name));
         }
       }
     }},
    {"space.total",
     [](const Entry& entry, Settings& out) { out.space.total_bytes = nonzero(entry.limit(), "unlimited"); }},
    {"space.per_user", [](const Entry& entry, Settings& out) { out.space.user_bytes = entry.limit(); }},
    {"space.reserve",
     [](const Entry& entry, Settings& out) { out.space.reserve_bytes = parse_size(entry.quantity()); }},
    {"space.cache_idle",
     [](const Entry& entry, Settings& out) {
       if (entry.says("never")) return;
       out.space.cache_idle = nonzero(std::optional(parse_duration(entry.quantity())), "never");
     }},
}};
constexpr std::array<std::string_view, 3> sections = {"tls", "space", "space.users"};

std::string_view last_part(std::string_view key) { return key.substr(key.rfind('.') + 1); }

/// How many letters must be added, dropped or changed, whatever their case.
size_t distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t changed = diagonal + ((letter | ' ') == (to[i - 1] | ' ') ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({changed, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

std::string place_of(std::string_view key) {
  const size_t dot = key.rfind('.');
  if (dot == std::string_view::npos) return fmt::format("{} above the first [section]", quote(key));
  return fmt::format("{} under [{}]", quote(key.substr(dot + 1)), key.substr(0, dot));
}

/// A key that is spelled right may be in the wrong section, and one that is cut short is nearer than its length says.
std::string_view nearest_key(std::string_view key) {
  const auto score = [&](const Key& known) {
    const std::string_view typed = last_part(key);
    const std::string_view name = last_part(known.name);
    const bool overlaps = name.find(typed) != std::string_view::npos || typed.find(name) != std::string_view::npos;
    const size_t letters = distance(typed, name);
    return std::pair(overlaps ? std::min<size_t>(letters, 1) : letters, distance(key, known.name));
  };
  return std::ranges::min_element(keys, {}, score)->name;
}

void read_user_limit(const Entry& entry, Settings& settings) {
  const std::string user = entry.key.substr(users_prefix.size());
  if (const std::string_view known = nearest_key(user); last_part(known) == user) {
    try {
      user_named(user);
    } catch (const Error&) {
      fail(Code::invalid_argument, "every key under [space.users] is a user; write {}", place_of(known));
    }
  }
  if (!settings.space.users.emplace(user_named(user), entry.limit()).second) {
    fail(Code::invalid_argument, "this user has a limit already, under another name or number");
  }
}

void read_entry(const Entry& entry, Settings& settings) {
  if (entry.key.starts_with(users_prefix)) return read_user_limit(entry, settings);
  if (const auto* known = std::ranges::find(keys, entry.key, &Key::name); known != keys.end()) {
    return known->read(entry, settings);
  }
  const bool is_section = std::ranges::find(sections, entry.key) != sections.end();
  if (is_section && !entry.value->is_table()) fail(Code::invalid_argument, "it is a section; write [{}]", entry.key);
  if (is_section) return;
  if (entry.value->is_table()) {
    fail(Code::invalid_argument, "there is no such section; the nearest is [{}]",
         *std::ranges::min_element(sections, {}, [&](std::string_view name) { return distance(entry.key, name); }));
  }
  fail(Code::invalid_argument, "there is no such key; the nearest is {}", place_of(nearest_key(entry.key)));
}

void collect(const toml::table& table, const std::string& prefix, const path& base, std::vector<Entry>& entries) {
  for (const auto& [name, value] : table) {
    const std::string key = prefix + std::string(name.str());
    // TOML reads a user's name such as jane.doe as a table.
    const bool is_part_of_name = value.is_table() && key.starts_with(users_prefix) && !value.as_table()->empty();
    if (!is_part_of_name) entries.push_back({key, &value, name.source().begin.line, &base});
    if (value.is_table()) collect(*value.as_table(), key + '.', base, entries);
  }
}

std::string read_text(const path& file) try {
  if (std::error_code ignored; exists(file, ignored) && !is_regular_file(file, ignored)) {
    fail(Code::invalid_argument, "{} is not a regular file", quote(file.native()));
  }
  std::string text = Fd::open(file, O_RDONLY).read(0, file_bytes_max + 1);
  if (text.size() > file_bytes_max) fail(Code::invalid_argument, "{} is over 1 MiB", quote(file.native()));
  if (text.find('\0') != std::string::npos) {
    fail(Code::invalid_argument, "{} is UTF-16, or not text at all; save it as UTF-8", quote(file.native()));
  }
  return text;
} catch (const Error& error) {
  throw BadSettings(error.what());
}

std::vector<std::string_view> lines_of(std::string_view text) {
  std::vector<std::string_view> lines;
  for (size_t start = 0; start <= text.size(); start += lines.back().size() + 1) {
    lines.push_back(text.substr(start, text.find('\n', start) - start));
  }
  return lines;
}

/// What the parser's own words leave unsaid.
std::string_view advice_for(std::string_view line) {
  if (line.find("\u201c") != std::string_view::npos || line.find("\u2018") != std::string_view::npos) {
    return R"(; use straight quotes, as in "500G")";
  }
  const size_t equals = line.find('=');
  const bool is_bare = equals != std::string_view::npos && line.find_first_of("\"'", equals) == std::string_view::npos;
  return is_bare ? R"(; text, sizes and times go in quotes, as in "500G")" : "";
}

std::string at_line(const path& file, size_t line, std::string_view message) {
  return fmt::format("{}, line {}: {}", quote(file.native()), line, message);
}

toml::table parse(const path& file, std::string_view text) {
  const std::vector<std::string_view> lines = lines_of(text);
  for (size_t i = 0; i < lines.size(); ++i) {
    if (!is_utf8(lines[i])) throw BadSettings(at_line(file, i + 1, "this is not UTF-8; save the file as UTF-8"));
    if (lines[i].substr(0, lines[i].size() - 1).find('\r') != std::string_view::npos) {
      throw BadSettings(at_line(file, i + 1, "a line ends in CR alone; save the file with LF or CRLF line ends"));
    }
    if (static_cast<size_t>(std::ranges::count(lines[i], '.')) > dots_in_line_max) {
      throw BadSettings(at_line(file, i + 1, "this line is too long"));
    }
  }
  try {
    return toml::parse(text);
  } catch (const toml::parse_error& error) {
    const size_t line = std::clamp<size_t>(error.source().begin.line, 1, lines.size());
    const std::string_view words = error.description();
    throw BadSettings(at_line(
        file, line, (is_printable(words) ? std::string(words) : quote(words)).append(advice_for(lines[line - 1]))));
  }
}

}  // namespace

Settings read_settings_file(const path& file) {
  const toml::table root = parse(file, read_text(file));
  const path base = file.parent_path();
  std::vector<Entry> entries;
  collect(root, "", base, entries);
  std::ranges::stable_sort(entries, {}, &Entry::line);

  Settings settings;
  uint32_t tls_line = 0;
  for (const Entry& entry : entries) {
    try {
      read_entry(entry, settings);
    } catch (const Error& error) {
      const std::string message = at_line(file, entry.line, fmt::format("{}: {}", quote(entry.key), error.what()));
      if (error.code() == Code::unavailable) throw Error(error.code(), message);
      throw BadSettings(message);
    }
    if (entry.key == "tls.certificate" || entry.key == "tls.key") tls_line = entry.line;
  }
  if (settings.tls.certificate.empty() != settings.tls.key.empty()) {
    throw BadSettings(at_line(file, tls_line, R"([tls] takes both "certificate" and "key", or neither)"));
  }
  return settings;
}

}  // namespace tensorstash::daemon
