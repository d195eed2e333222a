#pragma once

#include <atomic>

#include "codec/limits.h"
#include "daemon/requests/services.h"
#include "daemon/server/frame_budget.h"
#include "daemon/server/recycler.h"
#include "daemon/server/roster.h"
#include "system/workers.h"

namespace tensorstash::daemon {

class Certificates;

/// What every connection shares.
struct Context {
  Context(Services services, Certificates& certificates, unsigned cores)
      : services(std::move(services)),
        certificates(certificates),
        frames(2 * cores + 4),
        replies(2 * cores + 4),
        compute(cores),
        disk(cores + 8),
        remote(limits::connections) {}

  const Services services;
  Certificates& certificates;

  Roster roster;
  std::atomic<size_t> connections = 0;
  /// Of frames that have been received and not yet written.
  std::atomic<size_t> in_flight_bytes = 0;
  FrameBudget budget{limits::stalled_bytes};
  Recycler<Frame> frames;
  Recycler<Buffer> replies;

  /// For work that needs only a core, for work that may wait for the disk, and for work that may wait for the remote.
  Workers compute;
  Workers disk;
  Workers remote;
};

}  // namespace tensorstash::daemon
