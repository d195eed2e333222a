#pragma once

#include <sys/stat.h>

#include "daemon/objects/errand.h"
#include "system/fd.h"

namespace tensorstash::daemon {

/// An object's file in a shared folder, open for reading.
///
/// NFS fails a read once another host has replaced or removed the file. So while there is patience, a read that fails
/// backs off and gives false or nothing, and the caller should open the file again.
struct ObjectFile {
  Fd fd;
  struct stat status {};
  std::filesystem::path path;

  uint64_t size() const { return static_cast<uint64_t>(status.st_size); }
  /// Into the memory of the errand's caller. Throws DataLoss if the file is too short.
  bool read(uint64_t offset, MutableBytes out, Errand& errand) const;
  /// The first `count` bytes, and the tag. That is a small file's hash; a large one is known by its start and its
  /// inode. The bytes count as progress if the call `moves` them.
  std::optional<ObjectStore::Object> start(uint64_t count, Patience& patience, bool moves) const;
};

/// Writes bytes of the errand's caller to a new file, and syncs it.
void write_object_file(const Fd& file, const std::filesystem::path& path, Bytes bytes, Errand& errand);

}  // namespace tensorstash::daemon
