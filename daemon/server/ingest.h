#pragma once

#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>

#include "codec/checker.h"
#include "daemon/server/context.h"

namespace tensorstash::daemon {

/// One writer's frames on their way to the store: checked in order, encoded in parallel, appended in order.
/// After the first failure nothing later is stored. Its methods never wait.
class Ingest : public std::enable_shared_from_this<Ingest> {
 public:
  /// `on_progress` is called, from any thread, whenever a frame is done.
  Ingest(Context& context, std::shared_ptr<Store::Writer> writer, const wire::Request::OpenWriter& request,
         std::function<void()> on_progress);

  Store::Writer& writer() const { return *writer_; }

  /// Takes a frame with its payload filled in. Throws at a bad element, after taking those before it.
  void submit(std::unique_ptr<Frame> frame);
  /// Throws InvalidArgument if the last frame stopped inside an element.
  void check_between_elements() const;

  /// Back-pressure: whether to read another frame now.
  bool has_room() const;
  bool is_idle() const;
  /// Throws what storing a frame threw.
  void check() const;

 private:
  struct Job {
    std::unique_ptr<Frame> frame;
    bool encoded = false;
    std::exception_ptr failure;
    /// Why the frame was cut short. The elements that it still has are stored first.
    std::exception_ptr refusal;
  };

  std::exception_ptr parse(Frame& frame);
  std::exception_ptr screen(Frame& frame) const;
  void encode(Job& job);
  void append(Frame& frame);
  void append_ready();

  Context& context_;
  const std::shared_ptr<Store::Writer> writer_;
  const Codec codec_;
  const bool filters_;
  const bool big_endian_;
  /// Each frame gets a copy.
  const Checker checker_;
  const std::optional<uint64_t> length_;
  const std::function<void()> on_progress_;

  FrameParser parser_;
  std::shared_ptr<Catalog> catalog_;
  uint64_t next_index_;
  /// For elements that span frames, which are checked in order, as they are appended.
  Checker piece_checker_;

  mutable std::mutex mutex_;
  std::deque<Job> jobs_;
  bool appending_ = false;
  std::exception_ptr failure_;
};

}  // namespace tensorstash::daemon
