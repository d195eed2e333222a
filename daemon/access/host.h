#pragma once

#include <string>

namespace tensorstash::daemon {

std::string host_name();
/// As `hostname --fqdn`, or else the same as `host_name`. It may wait for a name server.
std::string full_host_name();

}  // namespace tensorstash::daemon
