#include "client/crew.h"

#include <algorithm>
#include <thread>

#include "client/core_share.h"
#include "client/interrupt.h"
#include "system/process.h"

namespace tensorstash {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// Memory bandwidth runs out before this many threads do.
constexpr unsigned threads_max = 16;
/// About what it costs to sleep and be woken.
constexpr auto spin_time = 40us;
constexpr auto interrupt_interval = 50ms;
constexpr auto idle_time = 2000ms;

}  // namespace

Crew& Crew::get() { return process_wide<Crew>(); }

void Crew::run(const std::shared_ptr<Job>& job) {
  job->pieces_ = job->prepare();
  if (job->pieces_ == 1) job->do_piece(0);
  if (job->pieces_ <= 1) return;
  job->phase_ = Job::Phase::pieces;
  Crew& crew = get();
  crew.enqueue(job, job.get(), false);
  try {
    crew.wait(job);
  } catch (const Interrupted&) {
    crew.cancel(job.get());
    throw;
  }
}

void Crew::post(const std::shared_ptr<Job>& job, const void* owner) { enqueue(job, owner, true); }

void Crew::enqueue(const std::shared_ptr<Job>& job, const void* owner, bool background) {
  const unsigned helpers = std::min(core_share(), threads_max) - 1;
  const Lock lock(mutex_);
  job->owner_ = owner;
  jobs_.insert(background ? jobs_.end() : jobs_.begin(), job);
  // Background work needs a thread even with no core to spare, as its owner is busy elsewhere.
  workers_wanted_ = std::max(helpers, background ? 1U : std::min(workers_, 1U));
  // If no thread can be had, whoever waits for the job does it.
  while (workers_ < workers_wanted_ && start_background_thread([this] { work(); })) ++workers_;
  announce();
}

void Crew::wait(const std::shared_ptr<Job>& job) {
  Clock::time_point checked = job->done_ ? Clock::time_point() : Clock::now();
  Lock lock(mutex_, std::defer_lock);
  while (!job->done_) {
    lock.lock();
    if (const std::shared_ptr<Job> next = job->has_work() ? job : find_work(job->owner_); next && !job->done_) {
      step(next, lock);
    } else if (!job->done_) {
      await_change(lock, interrupt_interval);
    }
    lock.unlock();
    if (Clock::now() - checked >= interrupt_interval) {
      check_interrupt();
      checked = Clock::now();
    }
  }
  if (job->failure_) std::rethrow_exception(job->failure_);
}

void Crew::cancel(const void* owner) {
  std::deque<std::shared_ptr<Job>> cancelled;
  const Lock lock(mutex_);
  std::erase_if(jobs_, [&](const std::shared_ptr<Job>& job) {
    if (job->owner_ == owner) cancelled.push_back(job);
    return job->owner_ == owner;
  });
}

void Crew::announce() {
  ++changes_;
  changed_.notify_all();
}

std::shared_ptr<Job> Crew::find_work(const void* owner) const {
  for (const std::shared_ptr<Job>& job : jobs_) {
    if (job->has_work() && (owner == nullptr || job->owner_ == owner)) return job;
  }
  return nullptr;
}

void Crew::step(const std::shared_ptr<Job>& job, Lock& lock) {
  const bool prepares = job->phase_ == Job::Phase::waiting;
  const size_t piece = prepares ? 0 : job->next_piece_++;
  if (prepares) job->phase_ = Job::Phase::preparing;
  ++job->running_;
  lock.unlock();

  const Clock::time_point started = Clock::now();
  size_t pieces = 0;
  std::exception_ptr failure;
  try {
    if (prepares) pieces = job->prepare();
    // A lone piece stays with the thread whose cache holds its records.
    if (!prepares || pieces == 1) job->do_piece(piece);
  } catch (const Interrupted&) {
    lock.lock();
    --job->running_;
    job->phase_ = Job::Phase::waiting;
    announce();
    throw;
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  const auto spent = Clock::now() - started;

  lock.lock();
  --job->running_;
  job->busy_time_ += spent;
  if (prepares) {
    job->phase_ = Job::Phase::pieces;
    job->pieces_ = pieces > 1 ? pieces : 0;
  }
  if (failure && !job->failure_) {
    job->failure_ = std::move(failure);
    job->next_piece_ = job->pieces_;
  }
  const bool done = !job->has_work() && job->running_ == 0;
  if (done) {
    std::erase(jobs_, job);
    job->done_ = true;
  }
  if (done || prepares) announce();
}

bool Crew::await_change(Lock& lock, std::chrono::milliseconds timeout) {
  const uint64_t seen = changes_;
  lock.unlock();
  for (const Clock::time_point until = Clock::now() + spin_time; changes_ == seen && Clock::now() < until;) {
    std::this_thread::yield();
  }
  lock.lock();
  return changed_.wait_for(lock, timeout, [&] { return changes_ != seen; });
}

void Crew::work() {
  Lock lock(mutex_);
  while (workers_ <= workers_wanted_) {
    if (const std::shared_ptr<Job> job = find_work(nullptr)) {
      step(job, lock);
    } else if (!await_change(lock, idle_time)) {
      break;
    }
  }
  --workers_;
}

}  // namespace tensorstash
