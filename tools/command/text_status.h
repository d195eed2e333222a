#pragma once

#include "client/info.h"
#include "client/status.h"

namespace tensorstash::command {

void print_status(const std::string& address, const DaemonStatus& status, const std::vector<DatasetInfo>& datasets);

}  // namespace tensorstash::command
