#include "system/random.h"

#include <random>

namespace tensorstash {

uint64_t random_bits() {
  thread_local std::random_device device;
  return uint64_t{device()} << 32 | device();
}

}  // namespace tensorstash
