#include "daemon/store/lease.h"

#include <fcntl.h>

namespace tensorstash::daemon {

void take_lease(const Fd& index) {
  struct flock shared {};
  shared.l_type = F_RDLCK;
  if (::fcntl(index.get(), F_OFD_SETLK, &shared) != 0) fail_errno("lock an index");
}

bool has_lease(const Path& index) {
  const Fd file(::open(index.c_str(), O_RDONLY | O_CLOEXEC));
  struct flock probe {};
  probe.l_type = F_WRLCK;
  return file ? ::fcntl(file.get(), F_OFD_GETLK, &probe) != 0 || probe.l_type != F_UNLCK : errno != ENOENT;
}

}  // namespace tensorstash::daemon
