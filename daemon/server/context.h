#pragma once

#include <atomic>
#include <chrono>
#include <string>

#include "codec/limits.h"
#include "daemon/server/frame_budget.h"
#include "daemon/server/recycler.h"
#include "daemon/server/workers.h"
#include "daemon/store/store.h"

namespace tensorstash::daemon {

/// What every connection shares.
struct Context {
  Context(Store& store, Path folder, std::string token, unsigned cores)
      : store(store),
        folder(std::move(folder)),
        token(std::move(token)),
        frames(2 * cores + 4),
        replies(2 * cores + 4),
        compute(cores),
        disk(cores + 8) {}

  Store& store;
  const Path folder;
  /// What a TCP client must present.
  const std::string token;
  const std::chrono::steady_clock::time_point started = std::chrono::steady_clock::now();

  std::atomic<size_t> connections = 0;
  /// Of frames that have been received and not yet written.
  std::atomic<size_t> in_flight_bytes = 0;
  FrameBudget budget{limits::stalled_bytes};
  Recycler<Frame> frames;
  Recycler<Buffer> replies;

  /// For work that needs only a core, and for work that may wait for the disk.
  Workers compute;
  Workers disk;
};

}  // namespace tensorstash::daemon
