#pragma once

#include <thread>

#include "daemon/remote/location.h"

namespace tensorstash::daemon {

/// Tells other hosts that this one is at work on a name. Each side sets its own marker before it looks for the
/// other's, so at least one of them sees the other. That of a host that has died counts for a minute.
class Marker {
 public:
  enum class Kind : uint8_t { upload, clean, join };

  Marker(Location location, Kind kind, const Watch& watch);
  ~Marker();

  /// For uploading: waits until no cleaning is under way, after which none starts while the marker lives.
  static std::unique_ptr<Marker> for_upload(const Location& location, const Watch& watch);

  /// The keys of others' live markers.
  std::vector<std::string> others(Kind kind, const Watch& watch);
  const std::string& key() const { return key_; }
  /// The remote's time, as `others` last found it.
  int64_t now() const { return now_; }
  /// Whether it was last set so long ago that its host must have died.
  bool has_expired(const ObjectStore::Entry& marker) const;

 private:
  void renew(const std::stop_token& stop) const;

  const Location location_;
  const std::string key_;
  int64_t now_ = 0;
  std::jthread renewer_;
};

}  // namespace tensorstash::daemon
