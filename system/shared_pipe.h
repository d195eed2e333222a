#pragma once

#include <chrono>

#include "codec/bytes.h"
#include "codec/limits.h"
#include "system/fd.h"

namespace tensorstash {

/// A ring in shared memory that carries a local writer's frames to the daemon, at a fraction of a socket's cost.
/// Only payloads go through it: the socket still says when each has been put, and how long it is. The daemon copies
/// before it looks, so nothing that the writer does to the memory can mislead it.
class SharedPipe {
 public:
  static constexpr size_t capacity = limits::frame_bytes;
  static_assert(std::has_single_bit(capacity), "positions must wrap around with the ring");

  /// The memory for a new pipe, which nobody can resize.
  static Fd create();

  explicit SharedPipe(const Fd& memory);
  SharedPipe(const SharedPipe&) = delete;
  SharedPipe& operator=(const SharedPipe&) = delete;
  ~SharedPipe();

  // For the writer:
  bool has_room(size_t bytes) const;
  /// Returns false if the time passes, or a signal comes, before there is room.
  bool wait_for_room(size_t bytes, std::chrono::milliseconds timeout) const;
  void put(Bytes bytes);

  /// For the daemon. `out` is no larger than the capacity.
  void take(MutableBytes out);

 private:
  struct Shared;

  Shared* shared_;
  /// How many bytes this side has put or taken. It wraps around.
  uint32_t position_ = 0;
};

}  // namespace tensorstash
