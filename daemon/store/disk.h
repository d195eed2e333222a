#pragma once

#include <filesystem>

#include "codec/bytes.h"
#include "system/fd.h"

namespace tensorstash::daemon {

using Path = std::filesystem::path;

/// A file that is open for writing.
struct File {
  Path path;
  Fd fd;
};

/// Every change that the store makes to the file system. Tests derive from it to cut the power or to fail a call.
/// All methods throw an Error that names the path and the cause.
class Disk {
 public:
  virtual ~Disk() = default;

  /// Makes the file if it is missing, and keeps its content if not.
  virtual File open(const Path& path);
  virtual void write(const File& file, uint64_t offset, Bytes bytes);
  virtual void truncate(const File& file, uint64_t size);
  /// After a failure, what was written since the last success may be lost, whatever a later call says.
  virtual void sync(const File& file);

  virtual void make_folder(const Path& path);
  virtual void link(const Path& existing, const Path& path);
  virtual void rename(const Path& from, const Path& to);
  /// A file, or a folder with all that is in it.
  virtual void remove(const Path& path);
  /// Makes the changes to a folder's entries durable.
  virtual void sync_folder(const Path& path);

  /// Writes and syncs a whole file under a temporary name, which it returns for the caller to rename to `path`.
  Path stage(const Path& path, Bytes content);
};

/// Ends the name of a file or folder that is not, or no longer, part of the store.
constexpr std::string_view unlisted_suffix = ".unlisted";

}  // namespace tensorstash::daemon
