#pragma once

#include "codec/error.h"
#include "daemon/store/disk.h"

namespace tensorstash::daemon {

/// Another daemon on this host has the folder.
struct FolderBusy : Error {
  using Error::Error;
};

/// The right to serve a data folder.
class FolderLock {
 public:
  /// Makes the folder if it is missing. Throws FolderBusy, Unavailable naming the host if another host has it, or
  /// Unimplemented, before anything is touched, if the store is of a newer format.
  FolderLock(Disk& disk, const Path& folder);
  ~FolderLock();

  /// Call it every second. It keeps out other hosts where locks do not reach across them.
  void show_life() const;

 private:
  Fd lock_;
};

}  // namespace tensorstash::daemon
