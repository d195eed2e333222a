#pragma once

#include "client/info.h"
#include "client/writer.h"
#include "codec/protocol.pb.h"

// Between the library's types and the protocol's.

namespace tensorstash {

DatasetInfo info_from(const wire::Version& version);
std::vector<DatasetInfo> infos_from(const wire::Reply& reply);
void put_part(const HostPart& part, wire::Request::Part& out);

}  // namespace tensorstash
