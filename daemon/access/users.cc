#include "daemon/access/users.h"

#include <grp.h>
#include <pwd.h>

#include <charconv>
#include <optional>
#include <system_error>

#include "codec/fail.h"
#include "daemon/access/caller.h"

namespace tensorstash::daemon {
namespace {

/// Calls getpwnam_r or one of its like. The entry points into `text`.
template <typename Entry, typename Key>
std::optional<Entry> look_up(int (*function)(Key, Entry*, char*, size_t, Entry**), std::type_identity_t<Key> key,
                             std::string& text) {
  for (text.resize(1024);; text.resize(4 * text.size())) {
    Entry entry{};
    Entry* found = nullptr;
    const int error = function(key, &entry, text.data(), text.size(), &found);
    if (found != nullptr) return entry;
    if (error == 0 || error == ENOENT || error == ESRCH) return std::nullopt;
    if (error != ERANGE) {
      fail(Code::unavailable, "cannot look up a user or group: {}", std::generic_category().message(error));
    }
  }
}

template <typename Entry>
uint32_t id_named(int (*function)(const char*, Entry*, char*, size_t, Entry**), uint32_t Entry::*id,
                  const std::string& name, const char* kind) {
  std::string text;
  if (const auto entry = is_printable(name) ? look_up(function, name.c_str(), text) : std::nullopt) return *entry.*id;
  uint32_t number = 0;
  const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), number);
  if (error != std::errc() || end != name.data() + name.size() || number >= Caller::nobody) {
    fail(Code::invalid_argument, "there is no {} {} on the daemon's host", kind, quote(name.substr(0, 256)));
  }
  return number;
}

}  // namespace

uid_t user_named(const std::string& text) { return id_named(::getpwnam_r, &passwd::pw_uid, text, "user"); }

gid_t group_named(const std::string& text) { return id_named(::getgrnam_r, &group::gr_gid, text, "group"); }

std::string name_of_user(uid_t user) {
  std::string text;
  const auto entry = look_up(::getpwuid_r, user, text);
  return entry ? entry->pw_name : std::to_string(user);
}

std::string name_of_group(gid_t group) {
  std::string text;
  const auto entry = look_up(::getgrgid_r, group, text);
  return entry ? entry->gr_name : std::to_string(group);
}

std::string shown_user(uid_t user) try { return name_of_user(user); } catch (const Error&) {
  return std::to_string(user);
}

std::string shown_group(gid_t group) try { return name_of_group(group); } catch (const Error&) {
  return std::to_string(group);
}

std::vector<gid_t> groups_of(uid_t user) {
  std::string text;
  const auto entry = look_up(::getpwuid_r, user, text);
  std::vector<gid_t> groups;
  if (!entry) return groups;
  int count = 0;
  while (::getgrouplist(entry->pw_name, entry->pw_gid, groups.data(), &count) < 0) groups.resize(count);
  groups.resize(count);
  return groups;
}

}  // namespace tensorstash::daemon
