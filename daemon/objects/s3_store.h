#pragma once

#include <memory>
#include <string>

#include "daemon/objects/aws_variables.h"
#include "daemon/objects/object_store.h"

namespace tensorstash::daemon {

/// Keeps each object in `bucket`, with `prefix` before its key. That is empty or ends in '/'.
std::unique_ptr<ObjectStore> make_s3_store(std::string bucket, std::string prefix, AwsVariables variables);

}  // namespace tensorstash::daemon
