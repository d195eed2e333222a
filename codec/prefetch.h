#pragma once

#include <algorithm>

#include "codec/bytes.h"

namespace tensorstash {

constexpr size_t cache_line_bytes = 64;

/// Starts loading what `bytes` has of the `count` bytes from `offset` on.
/// As a function of its own, GCC would find that it has no effect and drop the calls.
[[gnu::always_inline]] inline void prefetch(Bytes bytes, size_t offset, size_t count) {
  for (const size_t end = std::min(offset + count, bytes.size()); offset < end; offset += cache_line_bytes) {
    __builtin_prefetch(bytes.data() + offset);
  }
}

}  // namespace tensorstash
