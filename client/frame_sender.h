#pragma once

#include <memory>
#include <vector>

#include "client/connection.h"
#include "codec/stream.h"
#include "system/clock.h"
#include "system/shared_pipe.h"

namespace tensorstash {

/// Packs checked elements into frames and sends them, copying each byte once.
/// After any method has thrown, it may only be destroyed.
class FrameSender {
 public:
  /// `pipe_memory` is what the daemon passed when the writer opened, if anything.
  FrameSender(std::unique_ptr<Connection> connection, const Fd& pipe_memory);

  Connection& connection() { return *connection_; }

  /// Whether `add` might send, for an element of this size with its schema.
  bool may_send(size_t bytes) const;
  void add(const std::shared_ptr<const Schema>& schema, uint64_t index, const uint64_t* extents, uint64_t raw_bytes,
           std::span<const Tensor> fields);
  /// Sends all that was added.
  void push();
  /// Sends all that was added, then the request.
  wire::Reply call(const wire::Request& request);

 private:
  void send_large(const Schema& schema, const uint64_t* extents, uint64_t raw_bytes, std::span<const Tensor> fields);
  /// Add to the frame's payload. What is lent must stay valid until the frame is sent, and nothing is copied after it.
  void copy(Bytes bytes);
  void lend(Bytes bytes);
  void send_frame();
  void check_not_refused();

  std::unique_ptr<Connection> connection_;
  /// Takes the payload if there is one. Otherwise `frame_` and `pieces_` do.
  std::optional<SharedPipe> pipe_;
  Buffer frame_;
  size_t payload_bytes_ = 0;
  Buffer header_;
  HeaderWriter headers_;
  size_t elements_ = 0;
  /// A slow producer's elements do not wait for a frame to fill.
  CoarseClock::time_point send_by_;
  std::vector<Bytes> pieces_;
};

}  // namespace tensorstash
