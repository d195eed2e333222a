#include "daemon/access/host.h"

#include <netdb.h>
#include <sys/utsname.h>

#include <memory>

namespace tensorstash::daemon {

std::string host_name() {
  utsname names{};
  ::uname(&names);
  return names.nodename;
}

std::string full_host_name() {
  const addrinfo hints{.ai_flags = AI_CANONNAME};
  addrinfo* found = nullptr;
  if (::getaddrinfo(host_name().c_str(), nullptr, &hints, &found) != 0) return host_name();
  const std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)> owned(found, ::freeaddrinfo);
  return found->ai_canonname != nullptr ? found->ai_canonname : host_name();
}

}  // namespace tensorstash::daemon
