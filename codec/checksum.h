#pragma once

#include "codec/bytes.h"

namespace tensorstash {

/// XXH3, 64 bits.
uint64_t hash_of(Bytes bytes);

/// Spreads every bit of `value` over the result, one to one.
constexpr uint64_t scramble(uint64_t value) {
  value = (value ^ (value >> 30)) * 0xbf58'476d'1ce4'e5b9;
  value = (value ^ (value >> 27)) * 0x94d0'49bb'1331'11eb;
  return value ^ (value >> 31);
}

/// Fuzzers build without checksums, so that their input reaches the decoders.
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
constexpr bool checksums_enforced = false;
#else
constexpr bool checksums_enforced = true;
#endif

}  // namespace tensorstash
