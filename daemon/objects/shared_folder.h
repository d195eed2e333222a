#pragma once

#include <sys/stat.h>

#include <cerrno>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "system/fd.h"

namespace tensorstash::daemon {

/// Whether errno `number` says that a path is not there, or that another host has taken it away.
inline bool is_gone(int number) { return number == ENOENT || number == ENOTDIR || number == ESTALE; }
/// As fail_errno, but never NotFound, which is kept for objects.
[[noreturn]] void fail_at(std::string_view action, const std::filesystem::path& path, int number = errno);

/// Those that start with a dot are left out, and a folder that is gone has none. `on_each` shows that a long listing is
/// alive.
std::vector<std::string> names_in(const std::filesystem::path& folder, const std::function<void()>& on_each = {});
/// Does nothing if the folder is gone.
void sync_folder(const std::filesystem::path& folder);

/// Who may use new files and folders, whatever the umask.
class Access {
 public:
  /// The owner alone.
  Access() = default;
  /// The group of `root` too, if that is setgid.
  explicit Access(const struct stat& root);

  /// These return false, or no descriptor, if the parent is gone.
  bool make_folder(const std::filesystem::path& path) const;
  Fd make_file(const std::filesystem::path& path) const;

 private:
  void grant(const Fd& made, mode_t mode, const std::filesystem::path& path) const;

  mode_t group_bits_ = 0;
  gid_t group_ = 0;
};

}  // namespace tensorstash::daemon
