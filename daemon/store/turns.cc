#include "daemon/store/turns.h"

#include <algorithm>

#include "codec/fail.h"
#include "codec/limits.h"

namespace tensorstash::daemon {
namespace {

constexpr size_t finished_max = 1024;
constexpr size_t text_bytes_max = 4 * limits::name_bytes;

}  // namespace

wire::Reply::State Turns::answer(Holder holder, const std::string& circle, const wire::Request::Turn& request,
                                 Instant arrived) {
  if (request.name().size() + request.task().size() > text_bytes_max) {
    fail(Code::out_of_range, "a turn's name and task are over the limit of {} bytes", text_bytes_max);
  }
  const std::string name = circle + '/' + request.name();
  const std::lock_guard lock(mutex_);
  held_.erase(holder);
  if (request.finish()) {
    if (finished_.size() == finished_max) finished_.pop_front();
    finished_.push_back({name, request.task(), Instant::clock::now()});
    return wire::Reply::DONE;
  }
  const auto is_this_task = [&](const Finished& finished) {
    return finished.name == name && finished.task == request.task() && request.since_ms() > 0 &&
           ago(arrived, request.since_ms()) < finished.time;
  };
  if (std::any_of(finished_.begin(), finished_.end(), is_this_task)) return wire::Reply::DONE;
  if (std::any_of(held_.begin(), held_.end(), [&](const auto& held) { return held.second == name; })) {
    return wire::Reply::PENDING;
  }
  held_[holder] = name;
  return wire::Reply::YOURS;
}

void Turns::release(Holder holder) {
  const std::lock_guard lock(mutex_);
  held_.erase(holder);
}

}  // namespace tensorstash::daemon
