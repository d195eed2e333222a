#include "client/formats/read_ahead.h"

#include <array>
#include <condition_variable>
#include <exception>
#include <mutex>

#include "codec/limits.h"
#include "system/process.h"

namespace tensorstash::formats {
namespace {

constexpr uint64_t piece_bytes = 256 * limits::KiB;
constexpr size_t pieces_ahead = 8;

/// One core is left for whoever takes the bytes.
struct SpareCores {
  std::atomic<int> count = static_cast<int>(usable_cores()) - 1;
};

class ReadAhead final : public Decompressor {
 public:
  ~ReadAhead() override {
    std::unique_lock lock(mutex_);
    stopping_ = true;
    changed_.notify_all();
    changed_.wait(lock, [this] { return !running_; });
  }

  /// Takes `inner` only if it returns true.
  bool start(std::unique_ptr<Decompressor>& inner, std::atomic<int>& spare_cores) {
    const std::lock_guard lock(mutex_);
    running_ = start_background_thread([this, &spare_cores] { run(spare_cores); });
    if (!running_) return false;
    position_ = inner->position();
    inner_ = std::move(inner);
    return true;
  }

  bool read(uint64_t /*wanted*/, Buffer& out) override {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return taken_ < made_ || !running_; });
    if (taken_ == made_) {
      if (failure_) std::rethrow_exception(failure_);
      return false;
    }
    const Piece& piece = pieces_[taken_ % pieces_ahead];
    lock.unlock();
    out.put(piece.content.bytes());
    position_ = piece.position;
    lock.lock();
    ++taken_;
    changed_.notify_all();
    return true;
  }

  uint64_t position() const override { return position_; }

 private:
  struct Piece {
    Buffer content;
    uint64_t position = 0;
  };

  void run(std::atomic<int>& spare_cores) {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [this] { return made_ - taken_ < pieces_ahead || stopping_; });
      if (stopping_) break;
      lock.unlock();
      const bool more = make(pieces_[made_ % pieces_ahead]);
      lock.lock();
      if (!more) break;
      ++made_;
      changed_.notify_all();
    }
    ++spare_cores;
    running_ = false;
    changed_.notify_all();
  }

  bool make(Piece& piece) try {
    piece.content.clear();
    const bool more = inner_->read(piece_bytes, piece.content);
    piece.position = inner_->position();
    return more;
  } catch (const std::exception&) {
    failure_ = std::current_exception();
    return false;
  }

  std::unique_ptr<Decompressor> inner_;
  uint64_t position_ = 0;

  std::mutex mutex_;
  std::condition_variable changed_;
  /// A ring. Those from `taken_` up to `made_` are the reader's, and the rest are the thread's.
  std::array<Piece, pieces_ahead> pieces_;
  uint64_t made_ = 0;
  uint64_t taken_ = 0;
  bool running_ = false;
  bool stopping_ = false;
  /// The thread's, while it is running.
  std::exception_ptr failure_;
};

}  // namespace

std::unique_ptr<Decompressor> read_ahead(std::unique_ptr<Decompressor> decompressor) {
  std::atomic<int>& spare_cores = process_wide<SpareCores>().count;
  auto ahead = std::make_unique<ReadAhead>();
  if (spare_cores-- > 0 && ahead->start(decompressor, spare_cores)) return ahead;
  ++spare_cores;
  return decompressor;
}

}  // namespace tensorstash::formats
