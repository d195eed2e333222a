#pragma once

#include <cstdint>
#include <string_view>

namespace tensorstash::daemon {

/// These throw InvalidArgument for what breaks ObjectStore's rules. An empty folder is the whole store.
void check_key(std::string_view key);
void check_folder(std::string_view folder);
/// Whether a store could have made this. Listings leave out the rest.
bool is_key(std::string_view key);

void check_object_size(std::string_view key, uint64_t bytes);

}  // namespace tensorstash::daemon
