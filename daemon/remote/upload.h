#pragma once

#include "daemon/remote/location.h"
#include "daemon/remote/pieces.h"
#include "daemon/store/counters.h"
#include "daemon/store/version.h"

namespace tensorstash::daemon {

/// Sends pieces to one name's folder. Hold a Marker for uploading meanwhile.
class Uploader {
 public:
  Uploader(const Location& location, Counters& counters, const Watch& watch)
      : location_(location), counters_(counters), watch_(watch) {}

  /// Sends the pieces of `manifest` from the `first` on, from the version's files: those that are not there yet, and
  /// those that the manifest `suspect` has too. Throws DataLoss for one that is damaged. Returns how many bytes it
  /// sent.
  uint64_t send(const Version& version, const Manifest& manifest, uint32_t first, const Manifest& suspect = {}) const;
  void send(const Piece& piece, Bytes content) const;
  /// The numbers of the pieces, from the `first` on, that are not there.
  std::vector<uint32_t> absent(const Manifest& manifest, uint32_t first) const;

 private:
  std::vector<uint32_t> absent_one_by_one(const Manifest& manifest, uint32_t first) const;

  const Location& location_;
  Counters& counters_;
  const Watch& watch_;
};

}  // namespace tensorstash::daemon
