#include "daemon/objects/shared_folder.h"

#include <fcntl.h>
#include <unistd.h>

#include "codec/fail.h"

namespace tensorstash::daemon {

namespace fs = std::filesystem;

void fail_at(std::string_view action, const fs::path& path, int number) {
  const std::string what = fmt::format("{} {}", action, quote(path.native()));
  if (number == ENOENT) fail(Code::unavailable, "cannot {}: its folder is missing; is the share mounted?", what);
  fail_errno(what, number);
}

std::vector<std::string> names_in(const fs::path& folder, const std::function<void()>& on_each) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator next(folder, error), end; !error && next != end; next.increment(error)) {
    if (std::string name = next->path().filename(); name[0] != '.') names.push_back(std::move(name));
    if (on_each) on_each();
  }
  if (error && !is_gone(error.value())) fail_at("list", folder, error.value());
  return names;
}

void sync_folder(const fs::path& folder) {
  const Fd opened(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  // Some network file systems refuse, having made the change durable already.
  if ((!opened || ::fsync(opened.get()) != 0) && !is_gone(errno) && errno != EINVAL) fail_at("sync", folder);
}

Access::Access(const struct stat& root)
    : group_bits_((root.st_mode & S_ISGID) != 0 ? root.st_mode & S_IRWXG : 0), group_(root.st_gid) {}

bool Access::make_folder(const fs::path& path) const {
  if (::mkdir(path.c_str(), 0700) != 0 && errno != EEXIST) {
    if (is_gone(errno)) return false;
    fail_at("make the folder", path);
  }
  if (group_bits_ != 0) grant(Fd::open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW), S_ISGID | 0700 | group_bits_, path);
  return true;
}

Fd Access::make_file(const fs::path& path) const {
  Fd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!file && !is_gone(errno)) fail_at("make", path);
  if (file && group_bits_ != 0) grant(file, 0600 | (group_bits_ & 0060), path);
  return file;
}

void Access::grant(const Fd& made, mode_t mode, const fs::path& path) const {
  // systemd's RestrictSUIDSGID forbids the setgid bit, and then the group is not inherited either.
  struct stat status {};
  if (::fstat(made.get(), &status) != 0 ||
      (status.st_gid != group_ && ::fchown(made.get(), static_cast<uid_t>(-1), group_) != 0) ||
      (::fchmod(made.get(), mode) != 0 && ::fchmod(made.get(), mode & ~S_ISGID) != 0)) {
    fail_at("give the shared folder's group access to", path);
  }
}

}  // namespace tensorstash::daemon
