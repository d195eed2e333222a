#pragma once

#include <fmt/core.h>

#include "codec/error.h"

namespace tensorstash {

[[noreturn, gnu::cold]] void throw_formatted(Code code, fmt::string_view format, fmt::format_args args);

/// Throws an Error with a formatted message.
template <typename... Args>
[[noreturn, gnu::cold, gnu::noinline]] void fail(Code code, fmt::format_string<const Args&...> format,
                                                 const Args&... args) {
  throw_formatted(code, format, fmt::make_format_args(args...));
}

}  // namespace tensorstash
