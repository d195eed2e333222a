#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

// The system's users and groups. A look-up may wait for a directory service, and is Unavailable if that fails.

namespace tensorstash::daemon {

/// These take a name or a number, and throw InvalidArgument for an unknown name.
uid_t user_named(const std::string& text);
gid_t group_named(const std::string& text);

/// These give the number if there is no name.
std::string name_of_user(uid_t user);
std::string name_of_group(gid_t group);

/// The same, for showing. These give the number if the look-up fails too.
std::string shown_user(uid_t user);
std::string shown_group(gid_t group);

std::vector<gid_t> groups_of(uid_t user);

}  // namespace tensorstash::daemon
