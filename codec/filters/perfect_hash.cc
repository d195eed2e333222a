#include "codec/filters/perfect_hash.h"

#include <algorithm>
#include <bitset>
#include <vector>

#include "codec/checksum.h"

namespace tensorstash::filters {
namespace {

/// Each succeeds about three times in five.
constexpr uint64_t tries = 32;

struct Key {
  uint8_t bucket;
  uint8_t base;
  uint8_t position;
};

/// Gives a bucket the first shift that puts all its keys in free slots.
bool place(std::span<const Key> bucket, std::bitset<256>& taken, PerfectHash& hash) {
  for (size_t shift = 0; shift < taken.size(); ++shift) {
    const auto slot_of = [&](const Key& key) { return (key.base + shift) % taken.size(); };
    if (std::ranges::any_of(bucket, [&](const Key& key) { return taken[slot_of(key)]; })) continue;
    hash.shifts[bucket.front().bucket] = static_cast<uint8_t>(shift);
    return std::ranges::all_of(bucket, [&](const Key& key) {
      if (taken[slot_of(key)]) return false;  // Two keys have one base.
      taken.set(slot_of(key));
      hash.positions[slot_of(key)] = key.position;
      return true;
    });
  }
  return false;
}

std::optional<PerfectHash> with_multiplier(std::span<const uint32_t> values, size_t key_bytes, uint32_t multiplier) {
  std::vector<Key> keys;
  std::array<size_t, 256> sizes{};
  for (const uint32_t value : values) {
    const uint32_t top = value * multiplier >> (8 * key_bytes - 16);
    keys.push_back({static_cast<uint8_t>(top >> 8), static_cast<uint8_t>(top), static_cast<uint8_t>(keys.size())});
    ++sizes[keys.back().bucket];
  }
  // The largest buckets go first, while there is room. Lone keys fit anywhere.
  std::ranges::sort(keys, std::greater(), [&](const Key& key) { return sizes[key.bucket] << 8 | key.bucket; });
  PerfectHash hash{multiplier};
  std::bitset<256> taken;
  for (std::span<const Key> left = keys; !left.empty(); left = left.subspan(sizes[left.front().bucket])) {
    if (!place(left.first(sizes[left.front().bucket]), taken, hash)) return std::nullopt;
  }
  return hash;
}

}  // namespace

std::optional<PerfectHash> PerfectHash::of(std::span<const uint32_t> keys, size_t key_bytes) {
  for (uint64_t seed = 1; seed <= tries; ++seed) {
    if (auto hash = with_multiplier(keys, key_bytes, static_cast<uint32_t>(scramble(seed)) | 1)) return hash;
  }
  return std::nullopt;
}

}  // namespace tensorstash::filters
