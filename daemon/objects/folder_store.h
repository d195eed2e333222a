#pragma once

#include <memory>
#include <string_view>

#include "daemon/objects/object_store.h"

namespace tensorstash::daemon {

/// Keeps each object as the file ROOT/KEY, on a file system that many hosts may mount.
std::unique_ptr<ObjectStore> make_folder_store(std::string_view root);

}  // namespace tensorstash::daemon
