#pragma once

#include <cstddef>
#include <cstdint>

/// Every limit that input can run into. docs/reliability.md lists them for users.
namespace tensorstash::limits {

constexpr size_t KiB = 1024;
constexpr size_t MiB = 1024 * KiB;

/// The most that snappy can declare, and so the most that TensorFlow's compressed elements hold.
constexpr uint64_t element_bytes = 0xffff'ffff;
/// TensorFlow's limit; NumPy stops at 64.
constexpr size_t rank = 254;
/// Leaves and containers in one element. A list of like scalars counts once.
constexpr size_t nodes = 65'536;
/// Containers inside one another.
constexpr size_t nesting = 64;
/// The dimensions of all of an element's fields, plus one for each field.
constexpr size_t extents = 131'072;
/// An element's structure and keys, serialised.
constexpr size_t schema_bytes = 1 * MiB;
constexpr size_t name_bytes = 1 * KiB;
constexpr size_t metadata_bytes = 1 * MiB;
/// Elements in one dataset: its index must fit in a file and in the address space.
constexpr uint64_t elements = uint64_t{1} << 40;

/// The raw size of a chunk, in bytes and in values. Both are part of the file format.
constexpr size_t chunk_bytes = 1 * MiB;
constexpr size_t chunk_values = 256 * KiB;

/// One frame that a client sends.
constexpr size_t frame_bytes = 4 * MiB;
/// Clients of one daemon.
constexpr size_t connections = 4096;
/// Users and groups that one dataset is shared with.
constexpr size_t grants = 1024;
/// Of one user.
constexpr size_t tokens = 1024;
/// Frames that wait in the daemon to be encoded and written. Past it, each writer may have only one.
constexpr size_t in_flight_bytes = 64 * MiB;
/// Frames that are being received or sent. Past it, clients take turns, and those that stall are disconnected.
constexpr size_t stalled_bytes = 64 * MiB;

static_assert(frame_bytes > schema_bytes + 10 * extents + chunk_bytes * 3 / 2,
              "a header and its first chunks must fit");
static_assert(frame_bytes > metadata_bytes + name_bytes);

}  // namespace tensorstash::limits
