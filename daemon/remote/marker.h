#pragma once

#include <atomic>
#include <thread>

#include "daemon/remote/location.h"

namespace tensorstash::daemon {

/// Tells other hosts that this one is at work on a name. Each side sets its own marker before it looks for the
/// other's, so at least one of them sees the other. That of a host that has died counts for a minute.
class Marker {
 public:
  enum class Kind : uint8_t { upload, clean, join };

  /// Others see the `label`, followed by something random.
  Marker(Location location, Kind kind, const Watch& watch, const std::string& label = {});
  ~Marker();

  /// For uploading: waits until no cleaning is under way, after which none starts while the marker lives.
  static std::unique_ptr<Marker> for_upload(const Location& location, const Watch& watch,
                                            const std::string& label = {});

  /// The labels of others' live markers.
  std::vector<std::string> others(Kind kind, const Watch& watch);
  const std::string& label() const { return label_; }
  /// Whether others may have taken this host for dead at some time, because it was suspended or cut off.
  bool has_lapsed() const;
  /// The remote's time, as `others` last found it.
  int64_t now() const { return now_; }
  /// Whether it was last set so long ago that its host must have died.
  bool has_expired(const ObjectStore::Entry& marker) const;

 private:
  using Clock = std::chrono::system_clock;

  void renew(const std::stop_token& stop);

  const Location location_;
  const std::string label_;
  const std::string key_;
  /// Stays as it is once the marker has lapsed.
  std::atomic<Clock::time_point> renewed_ = Clock::now();
  int64_t now_ = 0;
  std::jthread renewer_;
};

}  // namespace tensorstash::daemon
