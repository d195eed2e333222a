#include "daemon/requests/requests.h"

#include <algorithm>

#include "codec/fail.h"
#include "codec/frame.h"
#include "daemon/access/users.h"

namespace tensorstash::daemon {
namespace {

using Detail = Describer::Detail;

/// Keeps a reply well under the frame limit.
constexpr uint64_t stored_order_count_max = 262'144;

[[noreturn]] void fail_incomplete(const Manifest& manifest) {
  if (!manifest.cache_key().empty()) {
    fail(Code::incomplete, "cache {} has {} elements so far; it is sealed once all have been read through it",
         quote(manifest.name()), manifest.length());
  }
  fail(Code::incomplete,
       R"({} has {} elements so far and is not sealed; close its writer, or finish it with mode="resume")",
       quote(manifest.name()), manifest.length());
}

Caller identify(const Services& services, const Peer& peer, const wire::Request& request) try {
  if (!request.has_hello()) fail(Code::invalid_argument, "malformed frame: the first request must be a hello");
  const wire::Request::Hello& hello = request.hello();
  if (hello.protocol() != protocol_version) {
    fail(Code::unimplemented, "the client speaks protocol {} and the daemon (version {}) speaks {}; upgrade the older",
         hello.protocol(), TENSORSTASH_VERSION, protocol_version);
  }
  Caller caller = peer.user ? Caller::local(*peer.user, peer.groups) : services.tokens.identify(hello.token());
  caller.check_not_revoked();
  if (!hello.owner().empty()) caller.subject = owner_for(user_named(hello.owner()));
  return caller;
} catch (const Error& error) {
  if (error.code() == Code::permission_denied) ++services.store.counters().access_refusals;
  throw;
}

}  // namespace

Requests::Requests(const Services& services, const Peer& peer, const wire::Request& hello, Line line)
    : services_(services),
      store_(services.store),
      line_(std::move(line)),
      is_local_(peer.user.has_value()),
      caller_(identify(services, peer, hello)),
      presence_(services.monitor.join(caller_, peer)) {}

Requests::~Requests() {
  if (took_turns_) store_.turns().release(this);
}

bool Requests::may_wait_for_remote(const wire::Request& /*request*/) const { return false; }

wire::Reply Requests::refuse(const std::exception_ptr& failure) const {
  wire::Reply reply = error_reply(failure);
  if (static_cast<Code>(reply.error().code()) == Code::permission_denied) ++store_.counters().access_refusals;
  return reply;
}

Response Requests::answer(const wire::Request& request) {
  caller_.check_not_revoked();
  Response response;
  wire::Reply& reply = response.reply;
  switch (request.kind_case()) {
    case wire::Request::kStatus:
      *reply.mutable_status() = services_.monitor.status(caller_);
      break;
    case wire::Request::kList: {
      Describer describer(caller_);
      for (const auto& version : store_.list(caller_)) describer.add(*version, Detail::listing, reply);
      break;
    }
    case wire::Request::kInfo:
      info(find(request.info()), request.info(), reply);
      break;
    case wire::Request::kLocalInfo:
      info(store_.find(caller_, request.local_info()), request.local_info(), reply);
      break;
    case wire::Request::kRemove:
      store_.remove(caller_, request.remove());
      break;
    case wire::Request::kShare:
      share(request.share());
      break;
    case wire::Request::kOpen:
      return open(request.open());
    case wire::Request::kOpenSegment:
      return open_segment(request.open_segment());
    case wire::Request::kCheckFiles:
      for (const std::string& problem : sealed_version(request.check_files())->check_files()) {
        reply.add_problems(problem);
      }
      break;
    case wire::Request::kProgress:
      progress(request.progress(), reply);
      break;
    case wire::Request::kPrefetch:
      sealed_version(request.prefetch().version());
      break;
    case wire::Request::kStoredOrder:
      stored_order(request.stored_order(), reply);
      break;
    case wire::Request::kTurn:
      took_turns_ = true;
      reply.add_states(store_.turns().answer(
          this, fmt::format("{} {} {}", caller_.user, caller_.read_only, caller_.subject), request.turn()));
      break;
    case wire::Request::kCreateToken:
      reply.set_text(services_.tokens.create(caller_, request.create_token().name(), request.create_token().write()));
      break;
    case wire::Request::kListTokens:
      list_tokens(reply);
      break;
    case wire::Request::kRevokeToken:
      services_.tokens.revoke(caller_, request.revoke_token());
      break;
    case wire::Request::kCertificate:
      reply.set_text(services_.certificate());
      break;
    case wire::Request::KIND_NOT_SET:
      fail(Code::unimplemented, "this daemon (version {}) does not know the request; upgrade it", TENSORSTASH_VERSION);
    default:
      fail(Code::invalid_argument, "the request is out of place on this connection");
  }
  return response;
}

ReadStream Requests::read(const wire::Request::Read& request) {
  const std::shared_ptr<Version> version = store_.version(caller_, request.version());
  return {leases_[version->id()] = version->mapped(request.repair()), request};
}

Registry::Versions Requests::find(const std::string& name) { return store_.find(caller_, name); }

std::shared_ptr<Version> Requests::sealed_version(const std::string& id) const {
  std::shared_ptr<Version> version = store_.version(caller_, id);
  if (!version->manifest()->sealed()) fail_incomplete(*version->manifest());
  return version;
}

void Requests::info(const Registry::Versions& versions, const std::string& name, wire::Reply& reply) {
  if (!versions.sealed && !versions.filling) store_.registry().fail_missing(name);
  Describer(caller_).add(versions.sealed ? *versions.sealed : *versions.filling, Detail::full, reply);
}

Response Requests::open(const wire::Request::Open& request) {
  if (request.pass_file()) check_can_pass_descriptors();
  const bool by_name = request.version().empty();
  while (true) {
    const auto [sealed, filling] =
        by_name ? find(request.name()) : Registry::Versions{store_.version(caller_, request.version())};
    if (!sealed && filling) fail_incomplete(*filling->manifest());
    if (!sealed) store_.registry().fail_missing(request.name());
    try {
      Response response;
      if (request.pass_file()) {
        response.descriptor = sealed->lease(request.repair());
      } else {
        leases_[sealed->id()] = sealed->mapped(request.repair());
      }
      if (by_name) sealed->mark_active();
      Describer(caller_).add(*sealed, Detail::full, response.reply);
      return response;
    } catch (const Error&) {
      const bool replaced_meanwhile = by_name && store_.find(caller_, request.name()).sealed != sealed;
      if (!replaced_meanwhile) throw;
    }
  }
}

Response Requests::open_segment(const wire::Request::OpenSegment& request) {
  if (request.pass_file()) check_can_pass_descriptors();
  OpenedSegment opened = store_.version(caller_, request.version())->open_segment(request.segment());
  Response response;
  if (!opened.file) return response;
  wire::Reply::Segment& segment = *response.reply.mutable_segment();
  segment.set_salt(opened.salt);
  segment.set_records_end(opened.records_end);
  segment.set_definitions(std::move(opened.definitions));
  segment.set_first_index(opened.first_index);
  if (request.pass_file()) response.descriptor = std::move(opened.file);
  return response;
}

void Requests::progress(const wire::Request::Progress& request, wire::Reply& reply) {
  const auto [version, writing] = store_.progress(caller_, request);
  reply.set_writing(writing);
  Describer(caller_).add(*version, Detail::listing, reply);
  for (const bool stored : version->stored({request.indices().data(), static_cast<size_t>(request.indices_size())})) {
    reply.add_states(stored ? wire::Reply::DONE : wire::Reply::PENDING);
  }
}

void Requests::stored_order(const wire::Request::StoredOrder& request, wire::Reply& reply) {
  const std::shared_ptr<Version> version = sealed_version(request.version());
  const std::vector<uint64_t> order = version->stored_order(
      request.first(), std::min(request.count(), stored_order_count_max), [](uint32_t) {}, [](auto) {});
  reply.mutable_indices()->Add(order.begin(), order.end());
}

void Requests::share(const wire::Request::Share& request) {
  const wire::Grant& wanted = request.grant();
  if (!wire::Grant::Kind_IsValid(wanted.kind()) || !wire::Grant::Access_IsValid(wanted.access())) {
    fail(Code::invalid_argument, "this daemon does not know that kind of sharing");
  }
  Manifest::Grant grant;
  grant.set_kind(static_cast<Manifest::Grant::Kind>(wanted.kind()));
  if (wanted.kind() == wire::Grant::USER) grant.set_id(user_named(wanted.who()));
  if (wanted.kind() == wire::Grant::GROUP) grant.set_id(group_named(wanted.who()));
  grant.set_write(wanted.access() == wire::Grant::WRITE);
  store_.share(caller_, request.name(), grant, wanted.access() == wire::Grant::NONE);
}

void Requests::list_tokens(wire::Reply& reply) const {
  for (const Tokens::Token& token : services_.tokens.list(caller_)) {
    wire::Reply::Token& shown = *reply.add_tokens();
    shown.set_name(token.name());
    shown.set_user(name_of_user(user_of(Tokens::user_for(token))));
    shown.set_write(token.write());
    shown.set_created(token.created());
  }
}

void Requests::check_can_pass_descriptors() const {
  if (!is_local_) fail(Code::invalid_argument, "descriptors cannot be passed over TCP");
}

}  // namespace tensorstash::daemon
