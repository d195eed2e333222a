#include "daemon/store/small_file.h"

#include <fcntl.h>

namespace tensorstash::daemon {

std::optional<std::string> content_of(const Path& path) {
  return std::filesystem::exists(path) ? std::optional(Fd::open(path, O_RDONLY).read_all()) : std::nullopt;
}

void replace_file(Disk& disk, const Path& path, Bytes content) {
  disk.rename(disk.stage(path, content), path);
  disk.sync_folder(path.parent_path());
}

}  // namespace tensorstash::daemon
