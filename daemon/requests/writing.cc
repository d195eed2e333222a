// The requests on a writer's connection.

#include "codec/names.h"
#include "daemon/remote/shared_fill.h"
#include "daemon/requests/requests.h"

namespace tensorstash::daemon {

std::shared_ptr<Store::Writer> Requests::open_writer(const wire::Request::OpenWriter& request, wire::Reply& reply) {
  if (!remote_url().empty()) {
    check_name(request.name());
    Remote shared = remote();
    shared_fill_ = SharedFill::of(shared, request);
    if (!shared_fill_) shared.prepare_for(request);
  }
  std::shared_ptr<Store::Writer> writer = shared_fill_
                                              ? shared_fill_->open(request, line_.has_hung_up, arrived_)
                                              : store_.open_writer(caller_, request, line_.has_hung_up, arrived_);
  presence_->set_writing(writer->version());
  reply.set_length(writer->first_index());
  wire::Version& version = Describer(caller_).add(*writer->version(), Describer::Detail::listing, reply);
  if (shared_fill_ && shared_fill_->is_made()) version.set_sealed(true);
  version.set_checks(writer->checks());
  version.set_check_percent(writer->check_percent());
  return writer;
}

wire::Reply Requests::answer_writer(Store::Writer& writer, const wire::Request& request) {
  wire::Reply reply;
  switch (request.kind_case()) {
    case wire::Request::kFlush:
      store_.flush(writer);
      break;
    case wire::Request::kCheckpoint:
      store_.flush(writer, request.checkpoint());
      break;
    case wire::Request::kClose:
      shared_fill_ ? shared_fill_->close(writer) : store_.close(writer);
      shared_fill_.reset();
      break;
    case wire::Request::kAbandon:
      store_.abandon(writer);
      break;
    case wire::Request::kMissing:
      for (const uint64_t number : shared_fill_ ? shared_fill_->missing_runs(writer) : store_.missing_runs(writer)) {
        reply.add_runs(number);
      }
      break;
    case wire::Request::kClaim:
      store_.claim(writer, request.claim(), reply);
      break;
    default:
      fail(Code::invalid_argument, "the request is out of place on a writer's connection");
  }
  return reply;
}

}  // namespace tensorstash::daemon
