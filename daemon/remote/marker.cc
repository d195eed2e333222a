#include "daemon/remote/marker.h"

#include <spdlog/spdlog.h>

#include <array>
#include <condition_variable>

#include "codec/fail.h"
#include "daemon/store/ids.h"

namespace tensorstash::daemon {
namespace {

using namespace std::chrono_literals;

constexpr auto renewal_interval = 15s;
constexpr int64_t expiry_seconds = 60;
constexpr auto lapse_time = 50s;
constexpr auto removal_patience = 2s;

std::string prefix_of(const Location& location, Marker::Kind kind) {
  constexpr std::array names = {"upload-", "clean-", "join-"};
  return location.markers_folder() + names.at(static_cast<size_t>(kind));
}

}  // namespace

Marker::Marker(Location location, Kind kind, const Watch& watch, const std::string& label)
    : location_(std::move(location)), label_(label + new_version_id()), key_(prefix_of(location_, kind) + label_) {
  location_.objects().put(key_, bytes_of(key_), watch.attempt());
  renewer_ = std::jthread(std::bind_front(&Marker::renew, this));
}

Marker::~Marker() {
  renewer_ = {};
  try {
    location_.objects().remove(key_, {removal_patience});
  } catch (const std::exception& error) {
    spdlog::debug("a marker is left to expire: {}", error.what());
  }
}

void Marker::renew(const std::stop_token& stop) {
  const Watch watch{[&] {
    if (stop.stop_requested()) fail(Code::unavailable, "the marker has ended");
  }};
  std::mutex mutex;
  std::unique_lock lock(mutex);
  while (!std::condition_variable_any().wait_for(lock, stop, renewal_interval, [&] { return stop.stop_requested(); })) {
    try {
      const Clock::time_point start = Clock::now();
      location_.objects().put(key_, bytes_of(key_), watch.attempt());
      if (!has_lapsed()) renewed_ = start;
    } catch (const std::exception& error) {
      spdlog::debug("cannot renew a marker: {}", error.what());
    }
  }
}

std::unique_ptr<Marker> Marker::for_upload(const Location& location, const Watch& watch, const std::string& label) {
  auto marker = std::make_unique<Marker>(location, Kind::upload, watch, label);
  while (!marker->others(Kind::clean, watch).empty()) watch.sleep(500ms);
  return marker;
}

std::vector<std::string> Marker::others(Kind kind, const Watch& watch) {
  const std::vector<ObjectStore::Entry> markers = location_.objects().list(location_.markers_folder(), watch.attempt());
  for (const ObjectStore::Entry& marker : markers) {
    if (marker.key == key_) now_ = marker.modified;
  }
  const std::string prefix = prefix_of(location_, kind);
  std::vector<std::string> live;
  for (const ObjectStore::Entry& marker : markers) {
    if (marker.key != key_ && marker.key.starts_with(prefix) && !has_expired(marker)) {
      live.push_back(marker.key.substr(prefix.size()));
    }
  }
  return live;
}

bool Marker::has_lapsed() const { return Clock::now() - renewed_.load() > lapse_time; }

bool Marker::has_expired(const ObjectStore::Entry& marker) const { return marker.modified + expiry_seconds < now_; }

}  // namespace tensorstash::daemon
