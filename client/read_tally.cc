#include "client/read_tally.h"

#include <pthread.h>

#include <condition_variable>
#include <cstdlib>
#include <map>

#include "client/channel.h"

namespace tensorstash {

struct ReadTally::Counts {
  /// Whoever raises it from 0 hands these counts to the Reporter.
  std::atomic<uint64_t> elements = 0;
  std::atomic<uint64_t> raw_bytes = 0;
  /// Set when they are first handed over.
  Endpoint endpoint;
  std::string version;
};

namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// A loader's worker leaves with no last report, so a young process reports often, and loses only a small share.
constexpr Clock::duration first_pause = 20ms;
constexpr Clock::duration pause_max = 1s;
/// How long an exit or a fork waits for a report that is on its way.
constexpr auto wait_max = 250ms;
constexpr auto answer_time = 10s;
constexpr auto company_check_interval = 5s;
/// Longer than an embedded daemon stays with no client.
constexpr auto silence = 90s;

/// The reports to one daemon, which are dropped if it cannot be reached.
class Outbox {
 public:
  explicit Outbox(Endpoint endpoint) : endpoint_(std::move(endpoint)) {
    endpoint_.owner.clear();
    endpoint_.remote.clear();
  }

  void take(ReadTally::Counts& counts) {
    wire::Report::Reads& reads = unsent_[counts.version];
    reads.set_elements(reads.elements() + counts.elements.exchange(0));
    reads.set_raw_bytes(reads.raw_bytes() + counts.raw_bytes.exchange(0));
  }

  void send() try {
    if (unsent_.empty() || Clock::now() < silent_until_) return;
    wire::Request request;
    for (auto& [version, reads] : std::exchange(unsent_, {})) {
      reads.set_version(version);
      *request.mutable_report()->add_reads() = std::move(reads);
    }
    // Unlike a Channel, this starts no daemon.
    if (!connection_) connection_ = std::make_unique<Connection>(endpoint_);
    connection_->set_deadline(Clock::now() + answer_time);
    connection_->send(request);
    const Address::Kind kind = endpoint_.address.kind;
    if (kind == Address::Kind::folder) fall_silent_if_alone();
    // Only a handshake over the network is worth saving.
    if (kind == Address::Kind::folder || kind == Address::Kind::unix_socket) hang_up();
  } catch (const std::exception&) {
    hang_up();
  }

  void hang_up() { connection_.reset(); }

 private:
  /// Reports alone must not keep an embedded daemon from stopping.
  void fall_silent_if_alone() {
    if (Clock::now() < next_company_check_) return;
    next_company_check_ = Clock::now() + company_check_interval;
    wire::Request request;
    request.mutable_status();
    if (connection_->call(request).status().connections() <= 1) silent_until_ = Clock::now() + silence;
  }

  Endpoint endpoint_;
  std::map<std::string, wire::Report::Reads> unsent_;
  std::unique_ptr<Connection> connection_;
  Clock::time_point next_company_check_;
  Clock::time_point silent_until_;
};

/// Sends a process's reports.
class Reporter {
 public:
  static Reporter& get() { return process_wide<Reporter>(); }

  void add(const std::shared_ptr<ReadTally::Counts>& counts, const Endpoint& endpoint, const std::string& version) {
    watch_the_process(endpoint);
    const Lock lock(mutex_);
    if (counts->version.empty()) {
      counts->endpoint = endpoint;
      counts->version = version;
    }
    due_.push_back(counts);
    if (!running_ && !exiting_) running_ = start_background_thread([this] { run(); });
  }

 private:
  using Lock = std::unique_lock<std::mutex>;

  static void watch_the_process(const Endpoint& endpoint) {
    const auto at_exit = [] { get().finish(); };
    // A child that was forked in the middle of a handshake would inherit the TLS library's locks, held.
    const auto before_fork = [] { get().await_quiet().release(); };
    [[maybe_unused]] static const int once =
        std::atexit(at_exit) + ::pthread_atfork(
                                   before_fork, [] { get().mutex_.unlock(); }, nullptr);
    if (endpoint.address.host.empty()) return;
    // Again, so as to run before that library's own handler.
    [[maybe_unused]] static const int once_more = std::atexit(at_exit);
  }

  Lock await_quiet() {
    Lock lock(mutex_);
    changed_.wait_for(lock, wait_max, [&] { return !sending_; });
    return lock;
  }

  void finish() {
    Lock lock(mutex_);
    if (std::exchange(exiting_, true)) return;
    changed_.notify_all();
    changed_.wait_for(lock, wait_max, [&] { return !running_; });
  }

  void run() {
    Lock lock(mutex_);
    for (bool last = false; !last || (!due_.empty() && !exiting_);) {
      changed_.wait_for(lock, pause_, [&] { return exiting_; });
      pause_ = std::min(pause_ + pause_ / 4, pause_max);
      const auto due = std::exchange(due_, {});
      last = due.empty() || exiting_;
      sending_ = true;
      lock.unlock();
      send(due, last);
      lock.lock();
      sending_ = false;
      changed_.notify_all();
    }
    running_ = false;
  }

  void send(const std::vector<std::shared_ptr<ReadTally::Counts>>& due, bool last) try {
    for (const auto& counts : due) {
      const Endpoint& endpoint = counts->endpoint;
      outboxes_.try_emplace({endpoint.address.text(), endpoint.token}, endpoint).first->second.take(*counts);
    }
    for (auto& [daemon, outbox] : outboxes_) {
      outbox.send();
      if (last) outbox.hang_up();
    }
  } catch (const std::bad_alloc&) {
    outboxes_.clear();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::shared_ptr<ReadTally::Counts>> due_;
  Clock::duration pause_ = first_pause;
  bool running_ = false;
  bool sending_ = false;
  bool exiting_ = false;
  /// By address and token. Only the thread uses them.
  std::map<std::pair<std::string, std::string>, Outbox> outboxes_;
};

}  // namespace

ReadTally::Local::Local() : counts(std::make_shared<Counts>()) {}

void ReadTally::add(uint64_t elements, uint64_t raw_bytes) {
  const std::shared_ptr<Counts>& counts = local_->counts;
  counts->raw_bytes += raw_bytes;
  if (counts->elements.fetch_add(elements) == 0) Reporter::get().add(counts, channel_.endpoint(), version_);
}

}  // namespace tensorstash
