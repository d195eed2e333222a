#pragma once

#include <cstdint>

namespace tensorstash {

/// 64 bits that no other thread, process or host will draw.
uint64_t random_bits();

}  // namespace tensorstash
