#include "daemon/remote/remotes.h"

#include "daemon/objects/object_store.h"

namespace tensorstash::daemon {

Remotes::Remotes(Disk& /*disk*/, Store& /*store*/, const Path& /*folder*/, const std::string& url) {
  if (!url.empty()) check_url(url);
}

void Remotes::check_url(const std::string& url) { ObjectStore::open(url); }

}  // namespace tensorstash::daemon
