#include "daemon/server/roster.h"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>

#include "codec/fail.h"
#include "codec/limits.h"

namespace tensorstash::daemon {
namespace {

constexpr size_t strangers_max = 1024;
/// The last of the daemon's connections are kept for users who have few.
constexpr size_t kept_connections = limits::connections / 4;
constexpr size_t few_connections = 64;

}  // namespace

Roster::Roster() : strangers_max_(std::clamp<size_t>(::sysconf(_SC_OPEN_MAX) / 4, 1, strangers_max)) {}

Roster::Seat::Seat(Roster& roster, std::string source, int socket)
    : roster_(roster), source_(std::move(source)), socket_(socket) {
  const std::lock_guard lock(roster_.mutex_);
  become_stranger();
}

Roster::Seat::~Seat() {
  const std::lock_guard lock(roster_.mutex_);
  leave();
}

void Roster::Seat::admit(Owner user, bool is_admin) {
  const std::lock_guard lock(roster_.mutex_);
  if (roster_.member_count_ >= limits::connections) {
    fail(Code::resource_exhausted, "the daemon is at its limit of {} connections; try again later",
         limits::connections);
  }
  size_t& held = roster_.members_[user];
  if (!is_admin && held >= few_connections && roster_.member_count_ + kept_connections >= limits::connections) {
    fail(Code::resource_exhausted,
         "this user has {} of the daemon's {} connections, and the rest are kept for others; use fewer workers", held,
         limits::connections);
  }
  leave();
  ++held;
  ++roster_.member_count_;
  user_ = user;
  state_ = State::member;
}

void Roster::Seat::dismiss() {
  const std::lock_guard lock(roster_.mutex_);
  if (state_ != State::member) return;
  leave();
  become_stranger();
}

bool Roster::Seat::is_stranger_since(std::chrono::steady_clock::time_point time) const {
  const std::lock_guard lock(roster_.mutex_);
  return state_ == State::stranger && since_ < time;
}

void Roster::Seat::become_stranger() {
  if (roster_.stranger_count_ >= roster_.strangers_max_) {
    // The source with the most gives up its oldest, so a flood drowns only itself.
    const auto rank = [](const auto& entry) {
      return std::pair(entry.second.size(), -entry.second.front()->since_.time_since_epoch());
    };
    Seat& oldest = *std::ranges::max_element(roster_.strangers_, {}, rank)->second.front();
    ::shutdown(oldest.socket_, SHUT_RDWR);
    oldest.leave();
  }
  Queue& queue = roster_.strangers_[source_];
  place_ = queue.insert(queue.end(), this);
  ++roster_.stranger_count_;
  since_ = std::chrono::steady_clock::now();
  state_ = State::stranger;
}

void Roster::Seat::leave() {
  if (state_ == State::stranger) {
    const auto queue = roster_.strangers_.find(source_);
    queue->second.erase(place_);
    if (queue->second.empty()) roster_.strangers_.erase(queue);
    --roster_.stranger_count_;
  } else if (state_ == State::member) {
    --roster_.members_[user_];
    --roster_.member_count_;
  }
  state_ = State::gone;
}

}  // namespace tensorstash::daemon
