#pragma once

#include <span>
#include <string_view>

#include "codec/fail.h"
#include "codec/limits.h"

namespace tensorstash {

/// `names` are in the order of the enum. Throws InvalidArgument, listing them, if `name` is none of them.
template <typename Enum>
Enum choice_named(std::string_view what, std::string_view name, std::span<const std::string_view> names) {
  std::string listed;
  for (size_t i = 0; i < names.size(); ++i) {
    if (names[i] == name) return static_cast<Enum>(i);
    listed += (i == 0 ? "" : i + 1 < names.size() ? ", " : " or ") + quote(names[i]);
  }
  fail(Code::invalid_argument, "there is no {} {}: choose {}", what, quote(name), listed);
}

/// A name is only ever a key, never part of a path, so any printable text will do.
inline void check_name(std::string_view name) {
  if (name.size() > limits::name_bytes) {
    fail(Code::out_of_range, "a dataset's name of {} bytes is over the limit of {}", name.size(), limits::name_bytes);
  }
  if (name.empty() || !is_printable(name)) {
    fail(Code::invalid_argument, "{} cannot be a dataset's name: it must be text, with no control characters",
         quote(name));
  }
}

inline void check_metadata(std::string_view metadata) {
  if (metadata.size() > limits::metadata_bytes) {
    fail(Code::out_of_range, "metadata of {} bytes is over the limit of {}", metadata.size(), limits::metadata_bytes);
  }
}

}  // namespace tensorstash
