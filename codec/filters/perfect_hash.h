#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>

namespace tensorstash::filters {

/// Finds up to 256 keys of 2 or 4 bytes with two look-ups in tables that fit in vector registers. Multiply a key in its
/// own width, and call the top two bytes *bucket* and *base*: its position is `positions[(base + shifts[bucket]) %
/// 256]`. Any other value gives some key's position.
struct PerfectHash {
  /// The keys are distinct. Gives nothing in the rare case that it finds no hash.
  static std::optional<PerfectHash> of(std::span<const uint32_t> keys, size_t key_bytes);

  uint32_t multiplier = 0;
  std::array<uint8_t, 256> shifts{};
  std::array<uint8_t, 256> positions{};
};

}  // namespace tensorstash::filters
