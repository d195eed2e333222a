#pragma once

#include "daemon/store/disk.h"

// A lease is a shared lock on a version's index. It lasts as long as any descriptor or mapping of that opening does.

namespace tensorstash::daemon {

/// `index` is read-only, so that whoever gets it cannot take the kind of lock that would keep another's out.
void take_lease(const Fd& index);
/// If that cannot be told, it counts as leased.
bool has_lease(const Path& index);

}  // namespace tensorstash::daemon
