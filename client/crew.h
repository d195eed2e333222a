#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <exception>
#include <memory>
#include <mutex>

namespace tensorstash {

/// Work in two phases: one thread prepares it, then any number do its pieces.
class Job {
 public:
  virtual ~Job() = default;

  /// What its threads spent on it. Valid once it has been waited for.
  std::chrono::nanoseconds busy_time() const { return busy_time_; }

 protected:
  /// Returns the number of pieces. If it throws Interrupted, it is called again later.
  virtual size_t prepare() = 0;
  virtual void do_piece(size_t piece) = 0;

 private:
  friend class Crew;
  enum class Phase : uint8_t { waiting, preparing, pieces };

  bool has_work() const { return phase_ == Phase::waiting || next_piece_ < pieces_; }

  // Guarded by the crew's mutex.
  Phase phase_ = Phase::waiting;
  size_t pieces_ = 0;
  size_t next_piece_ = 0;
  size_t running_ = 0;
  const void* owner_ = nullptr;
  std::exception_ptr failure_;
  std::chrono::nanoseconds busy_time_{};
  std::atomic<bool> done_ = false;
};

/// The process's decoding threads. They start when there is work, number no more than its share of the cores, and end
/// when idle. A thread that waits for a job works too.
class Crew {
 public:
  static Crew& get();

  /// Does a job now, with help only if it has several pieces. Throws what it throws.
  static void run(const std::shared_ptr<Job>& job);

  /// Starts a job in the background. Jobs are done in order.
  void post(const std::shared_ptr<Job>& job, const void* owner);
  /// Works on the job, or else on its owner's others, until it is done. Throws what it threw.
  void wait(const std::shared_ptr<Job>& job);
  /// Stops as much of the owner's jobs as has not begun. Never waits.
  void cancel(const void* owner);

 private:
  using Lock = std::unique_lock<std::mutex>;

  void enqueue(const std::shared_ptr<Job>& job, const void* owner, bool background);
  void announce();
  std::shared_ptr<Job> find_work(const void* owner) const;
  void step(const std::shared_ptr<Job>& job, Lock& lock);
  /// Returns whether anything changed in time.
  bool await_change(Lock& lock, std::chrono::milliseconds timeout);
  void work();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<uint64_t> changes_ = 0;
  std::deque<std::shared_ptr<Job>> jobs_;
  unsigned workers_ = 0;
  unsigned workers_wanted_ = 0;
};

}  // namespace tensorstash
