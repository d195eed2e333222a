#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace tensorstash {

/// Writable, 64-byte-aligned memory. A large block returns to a pool when its last owner lets go, because touching
/// fresh pages costs more than decoding into them. The pool empties itself after a second or two without use.
using Block = std::shared_ptr<uint8_t>;

/// The block has `slack_bytes` readable behind it. Throws ResourceExhausted if there is no memory.
Block allocate_block(size_t bytes);

}  // namespace tensorstash
