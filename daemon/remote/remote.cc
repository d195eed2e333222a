#include "daemon/remote/remote.h"

#include "codec/fail.h"

namespace tensorstash::daemon {

Remote::Remote(Disk& /*disk*/, Store& /*store*/, const Path& /*folder*/, const std::string& url) { check_url(url); }

void Remote::check_url(const std::string& url) { fail(Code::unimplemented, "cannot use the remote {}", quote(url)); }

}  // namespace tensorstash::daemon
