#include "client/turn.h"

#include <thread>

#include "client/channel.h"
#include "client/interrupt.h"

namespace tensorstash {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds pause_max{50};

wire::Request turn_request(const std::string& name, const std::string& task) {
  wire::Request request;
  request.mutable_turn()->set_name(name);
  request.mutable_turn()->set_task(task);
  return request;
}

}  // namespace

Turn::Turn(const Channel& channel, std::string name, std::string task, milliseconds since)
    : name_(std::move(name)), task_(std::move(task)) {
  wire::Request request = turn_request(name_, task_);
  const auto start = std::chrono::steady_clock::now();
  for (milliseconds pause{1};; pause = std::min(2 * pause, pause_max)) {
    if (!connection_) connection_ = channel.connect(Channel::restart_time);
    const auto waited = (std::chrono::steady_clock::now() - start) / milliseconds(1);
    request.mutable_turn()->set_since_ms(static_cast<uint64_t>(since.count() + waited));
    try {
      const int state = connection_->call(request).states().at(0);
      if (state == wire::Reply::DONE) release();
      if (state != wire::Reply::PENDING) return;
    } catch (const Disconnected&) {
      release();
    }
    std::this_thread::sleep_for(pause);
    check_interrupt();
  }
}

Turn::Turn(Turn&&) noexcept = default;
Turn& Turn::operator=(Turn&&) noexcept = default;
Turn::~Turn() = default;

void Turn::finish() {
  const std::unique_ptr<Connection> connection = std::move(connection_);
  if (!connection) return;
  wire::Request request = turn_request(name_, task_);
  request.mutable_turn()->set_finish(true);
  try {
    connection->call(request);
  } catch (const Disconnected&) {
    return;  // The next in line does the task again.
  }
}

void Turn::release() { connection_.reset(); }

}  // namespace tensorstash
