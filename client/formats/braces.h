#pragma once

#include <string>
#include <vector>

namespace tensorstash::formats {

/// What `{a,b}` and `{08..11}` stand for in a shell, in any order and perhaps with repeats. Other braces stay.
/// Throws OutOfRange if there would be over a million.
std::vector<std::string> expand_braces(const std::string& pattern);

}  // namespace tensorstash::formats
