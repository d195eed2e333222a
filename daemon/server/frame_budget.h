#pragma once

#include <algorithm>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <string>

namespace tensorstash::daemon {

/// The memory for large frames that are being received or sent. Connections take turns at it, in the order in which
/// they asked. Those of one source get at most three quarters, so however many of them stall, others go on.
/// Thread-safe.
class FrameBudget {
  struct Account {
    size_t shares = 0;
    size_t taken = 0;
    /// The last pass over the queue in which one of its shares had to wait.
    uint64_t full_in_pass = 0;
  };
  using Accounts = std::map<std::string, Account>;

 public:
  /// One connection's part.
  class Share {
   public:
    Share(FrameBudget& budget, const std::string& source) : budget_(budget) {
      const std::lock_guard lock(budget_.mutex_);
      account_ = budget_.accounts_.try_emplace(source).first;
      ++account_->second.shares;
    }
    Share(const Share&) = delete;
    Share& operator=(const Share&) = delete;
    ~Share() {
      release();
      const std::lock_guard lock(budget_.mutex_);
      if (--account_->second.shares == 0) budget_.accounts_.erase(account_);
    }

    /// Takes `bytes` now or joins the queue, and calls `wake` when its turn has come. A share that is held stays as
    /// it is, so that no holder ever waits for another.
    void ask(size_t bytes, std::function<void()> wake) {
      const std::lock_guard lock(budget_.mutex_);
      if (bytes_ > 0) return;
      bytes_ = std::min(bytes, budget_.source_max_);
      wake_ = nullptr;
      place_ = budget_.queue_.insert(budget_.queue_.end(), this);
      budget_.serve_queue();
      if (!held_) wake_ = std::move(wake);
    }

    bool is_held() const {
      const std::lock_guard lock(budget_.mutex_);
      return held_;
    }

    void release() {
      if (bytes_ == 0) return;
      const std::lock_guard lock(budget_.mutex_);
      if (held_) {
        budget_.taken_ -= bytes_;
        account_->second.taken -= bytes_;
      } else {
        budget_.queue_.erase(place_);
      }
      bytes_ = 0;
      held_ = false;
      budget_.serve_queue();
    }

   private:
    friend class FrameBudget;

    FrameBudget& budget_;
    Accounts::iterator account_;
    std::list<Share*>::iterator place_;
    size_t bytes_ = 0;
    bool held_ = false;
    std::function<void()> wake_;
  };

  explicit FrameBudget(size_t total) : total_(total), source_max_(total / 4 * 3) {}

  bool has_queue() const {
    const std::lock_guard lock(mutex_);
    return !queue_.empty();
  }

 private:
  void serve_queue() {
    ++pass_;
    for (auto next = queue_.begin(); next != queue_.end();) {
      Share& share = **next++;
      Account& account = share.account_->second;
      if (account.taken + share.bytes_ > source_max_) account.full_in_pass = pass_;
      if (account.full_in_pass == pass_) continue;
      if (taken_ + share.bytes_ > total_) return;
      taken_ += share.bytes_;
      account.taken += share.bytes_;
      share.held_ = true;
      queue_.erase(share.place_);
      if (share.wake_) share.wake_();
    }
  }

  const size_t total_;
  const size_t source_max_;
  mutable std::mutex mutex_;
  size_t taken_ = 0;
  uint64_t pass_ = 0;
  Accounts accounts_;
  std::list<Share*> queue_;
};

}  // namespace tensorstash::daemon
