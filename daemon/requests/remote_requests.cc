// The requests that concern the remote.

#include <algorithm>

#include "codec/names.h"
#include "daemon/remote/shared_fill.h"
#include "daemon/requests/requests.h"

namespace tensorstash::daemon {
namespace {

using Clock = std::chrono::steady_clock;
constexpr std::chrono::milliseconds show_interval{100};

}  // namespace

std::string Requests::remote_url() const { return remote_url_.empty() ? services_.remotes.default_url() : remote_url_; }

Watch Requests::watch(bool shows) const {
  Watch watch{[this] {
    if (line_.has_hung_up()) fail(Code::unavailable, "the client has gone");
    caller_.check_not_revoked();
  }};
  if (!shows) return watch;
  struct Shown {
    std::mutex mutex;
    Clock::time_point next;
  };
  watch.show = [this, shown = std::make_shared<Shown>()](uint64_t done, uint64_t total) {
    const std::lock_guard lock(shown->mutex);
    if (Clock::now() < shown->next) return;
    shown->next = Clock::now() + show_interval;
    wire::Reply reply;
    reply.mutable_moved()->set_bytes(done);
    reply.mutable_moved()->set_total_bytes(total);
    line_.send(reply);
  };
  return watch;
}

Remote Requests::remote(bool shows) const {
  std::string url = remote_url();
  if (url.empty()) {
    fail(Code::invalid_argument,
         "the daemon has no remote; give serve() a remote=, set $TENSORSTASH_REMOTE, or start tensorstashd with "
         "--remote");
  }
  return {services_.remotes, std::move(url), caller_, watch(shows)};
}

void Requests::refresh(const std::string& name) const {
  if (remote_url().empty()) return;
  check_name(name);
  remote().refresh(store_.name_for(caller_, name));
}

bool Requests::may_wait_for_remote(const wire::Request& request) const {
  const auto by_id = [&](const std::string& id) {
    return std::ranges::any_of(store_.registry().with_id(id),
                               [](const auto& version) { return version->manifest()->has_copy(); });
  };
  switch (request.kind_case()) {
    case wire::Request::kRead:
      return by_id(request.read().version());
    case wire::Request::kOpenSegment:
      return by_id(request.open_segment().version());
    case wire::Request::kOpen:
    case wire::Request::kInfo:
    case wire::Request::kProgress:
    case wire::Request::kOpenWriter:
    case wire::Request::kShare:
      return !remote_url().empty();
    case wire::Request::kClose:
    case wire::Request::kMissing:
      return shared_fill_ != nullptr;
    case wire::Request::kPrefetch:
    case wire::Request::kStoredOrder:
    case wire::Request::kPush:
    case wire::Request::kPull:
    case wire::Request::kListRemote:
    case wire::Request::kRemoveRemote:
    case wire::Request::kCleanRemote:
    case wire::Request::kAwaitParts:
    case wire::Request::kUseRemote:
      return true;
    default:
      return false;
  }
}

void Requests::answer_remote(const wire::Request& request, wire::Reply& reply) {
  const auto name_for = [this](const std::string& text) {
    check_name(text);
    return store_.name_for(caller_, text);
  };
  const auto tell = [&](const Remote::Moved& moved) {
    Describer(caller_).add(*moved.version, Describer::Detail::listing, reply);
    reply.set_bytes(moved.bytes);
  };
  switch (request.kind_case()) {
    case wire::Request::kUseRemote: {
      if (!caller_.is_admin) fail(Code::permission_denied, "only the daemon's own user may choose its remote");
      const auto& variables = request.use_remote().variables();
      remote_url_ = services_.remotes.use(request.use_remote().url(), {variables.begin(), variables.end()});
      break;
    }
    case wire::Request::kPush:
      return tell(remote(true).push(name_for(request.push().name()), request.push().force()));
    case wire::Request::kPull:
      return tell(remote(true).pull(name_for(request.pull().name()), request.pull().force()));
    case wire::Request::kListRemote: {
      Describer describer(caller_);
      for (const Manifest& manifest : remote().list()) describer.add(manifest, Describer::Detail::listing, reply);
      break;
    }
    case wire::Request::kRemoveRemote:
      return remote().remove(name_for(request.remove_remote()));
    case wire::Request::kCleanRemote:
      return reply.set_bytes(remote().clean(request.clean_remote()));
    case wire::Request::kAwaitParts: {
      const wire::Request::AwaitParts& await = request.await_parts();
      return SharedFill::await(remote(true), name_for(await.name()), await.build_key(), await.part());
    }
    default:
      fail(Code::invalid_argument, "the request is out of place on this connection");
  }
}

void Requests::end_shared_fill() {
  if (shared_fill_) services_.remotes.dispose(std::move(shared_fill_));
}

}  // namespace tensorstash::daemon
