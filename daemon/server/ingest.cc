#include "daemon/server/ingest.h"

#include "codec/fail.h"
#include "codec/frame_runs.h"
#include "codec/limits.h"
#include "system/random.h"

namespace tensorstash::daemon {

Ingest::Ingest(Context& context, std::shared_ptr<Store::Writer> writer, const wire::Request::OpenWriter& request,
               std::function<void()> on_progress)
    : context_(context),
      writer_(std::move(writer)),
      codec_(static_cast<Codec>(request.codec())),
      filters_(request.filters()),
      big_endian_(request.big_endian()),
      checker_(parse_checks(bytes_of(writer_->checks())), writer_->check_percent()),
      length_(request.has_length() ? std::optional(request.length()) : std::nullopt),
      on_progress_(std::move(on_progress)),
      next_index_(writer_->first_index()),
      piece_checker_(checker_) {}

void Ingest::submit(std::unique_ptr<Frame> frame) {
  if (!catalog_ || (!parser_.in_element() && catalog_->crowded())) {
    catalog_ = std::make_shared<Catalog>(random_bits(), codec_, filters_);
  }
  frame->catalog = catalog_;
  const std::exception_ptr refusal = parse(*frame);
  if (!frame->raw.elements.empty()) {
    context_.in_flight_bytes += frame->payload.size();
    const std::lock_guard lock(mutex_);
    Job* job = &jobs_.emplace_back(Job{std::move(frame)});
    context_.compute.post([self = shared_from_this(), job] { self->encode(*job); });
  }
  if (refusal) std::rethrow_exception(refusal);
}

std::exception_ptr Ingest::parse(Frame& frame) {
  std::exception_ptr refusal;
  try {
    parser_.parse(frame.payload.bytes(), frame.raw);
  } catch (const Error&) {
    refusal = std::current_exception();
  }
  std::vector<RawFrame::Element>& elements = frame.raw.elements;
  for (size_t i = 0; i < elements.size(); ++i) {
    const uint64_t index = elements[i].index;
    if (length_ ? index >= *length_ : index != next_index_) {
      elements.resize(i);
      return std::make_exception_ptr(
          Error(Code::invalid_argument, length_ ? fmt::format("index {} is past the length, {}", index, *length_)
                                                : fmt::format("element {} came in place of {}", index, next_index_)));
    }
    if (elements[i].ends) ++next_index_;
  }
  return refusal;
}

void Ingest::check_between_elements() const {
  if (parser_.in_element()) fail(Code::invalid_argument, "malformed frame: a request came in the middle of an element");
}

/// Makes the elements little-endian and checks the whole ones. Drops the first that is refused, with all after it.
std::exception_ptr Ingest::screen(Frame& frame) const {
  if (!big_endian_ && !checker_.is_active()) return nullptr;
  Checker checker = checker_;
  std::vector<RawFrame::Element>& elements = frame.raw.elements;
  for (size_t i = 0; i < elements.size(); ++i) {
    try {
      if (big_endian_) swap_element(frame.raw, elements[i], {frame.payload.data(), frame.payload.size()});
      if (elements[i].whole()) checker.check(frame.raw, elements[i]);
    } catch (const Error&) {
      elements.resize(i);
      return std::current_exception();
    }
  }
  return nullptr;
}

void Ingest::encode(Job& job) {
  try {
    job.refusal = screen(*job.frame);
    if (!job.frame->raw.elements.empty()) encode_frame(job.frame->raw, *job.frame->catalog, job.frame->encoded);
  } catch (const std::exception&) {
    job.failure = std::current_exception();
  }
  const std::lock_guard lock(mutex_);
  job.encoded = true;
  if (appending_ || !jobs_.front().encoded) return;
  appending_ = true;
  context_.disk.post([self = shared_from_this()] { self->append_ready(); });
}

void Ingest::append(Frame& frame) {
  if (frame.raw.elements.empty()) return;
  if (!frame.raw.elements.front().whole()) piece_checker_.check(frame.raw, frame.raw.elements.front());
  context_.services.store.append(*writer_, frame);
}

void Ingest::append_ready() {
  std::unique_lock lock(mutex_);
  while (!jobs_.empty() && jobs_.front().encoded) {
    std::unique_ptr<Frame> frame = std::move(jobs_.front().frame);
    std::exception_ptr failure = failure_ ? failure_ : jobs_.front().failure;
    const std::exception_ptr refusal = jobs_.front().refusal;
    lock.unlock();
    try {
      if (!failure) append(*frame);
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    context_.in_flight_bytes -= frame->payload.size();
    frame->catalog.reset();
    context_.frames.give_back(std::move(frame));
    lock.lock();
    failure_ = failure ? failure : refusal;
    jobs_.pop_front();
    on_progress_();
  }
  appending_ = false;
}

bool Ingest::has_room() const {
  const std::lock_guard lock(mutex_);
  // An idle writer always has room, so that no writer waits for another's frames.
  return jobs_.empty() ||
         (jobs_.size() < context_.compute.size() + 2 && context_.in_flight_bytes < limits::in_flight_bytes);
}

bool Ingest::is_idle() const {
  const std::lock_guard lock(mutex_);
  return jobs_.empty();
}

void Ingest::check() const {
  const std::lock_guard lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
}

}  // namespace tensorstash::daemon
