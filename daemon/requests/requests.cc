#include "daemon/requests/requests.h"

#include <algorithm>

#include "codec/fail.h"
#include "codec/frame.h"
#include "codec/names.h"
#include "daemon/access/users.h"
#include "daemon/remote/remote.h"

namespace tensorstash::daemon {
namespace {

using Detail = Describer::Detail;

Caller identify(const Services& services, const Peer& peer, const wire::Request& request) try {
  if (!request.has_hello()) fail(Code::invalid_argument, "malformed frame: the first request must be a hello");
  const wire::Request::Hello& hello = request.hello();
  if (hello.protocol() != protocol_version) {
    fail(Code::unimplemented, "the client speaks protocol {} and the daemon (version {}) speaks {}; upgrade the older",
         hello.protocol(), TENSORSTASH_VERSION, protocol_version);
  }
  Caller caller = peer.user ? Caller::local(*peer.user, peer.groups) : services.tokens.identify(hello.token());
  caller.check_not_revoked();
  caller.named_subject = !hello.owner().empty();
  if (caller.named_subject) caller.subject = owner_for(user_named(hello.owner()));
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
  end_shared_fill();
  if (took_turns_) store_.turns().release(this);
}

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
      reply.mutable_status()->set_remote(remote_url());
      break;
    case wire::Request::kList: {
      Describer describer(caller_);
      for (const auto& version : store_.list(caller_)) {
        if (!version->manifest()->copy().staged()) describer.add(*version, Detail::listing, reply);
      }
      break;
    }
    case wire::Request::kInfo:
      info(request.info(), true, reply);
      break;
    case wire::Request::kLocalInfo:
      info(request.local_info(), false, reply);
      break;
    case wire::Request::kRemove:
      store_.remove(caller_, request.remove());
      Remote::drop_staged(store_, store_.name_for(caller_, request.remove()));
      break;
    case wire::Request::kShare:
      share(request.share());
      break;
    case wire::Request::kOpen:
      return open(request.open());
    case wire::Request::kOpenSegment:
      return open_segment(request.open_segment());
    case wire::Request::kCheckFiles:
      // What a partial copy has is verified block by block, as it is read.
      if (const auto version = version_with(request.check_files()); !is_partial_copy(*version->manifest())) {
        for (const std::string& problem : version->check_files()) reply.add_problems(problem);
      }
      break;
    case wire::Request::kProgress:
      progress(request.progress(), reply);
      break;
    case wire::Request::kPrefetch:
      prefetch(request.prefetch());
      break;
    case wire::Request::kStoredOrder:
      stored_order(request.stored_order(), reply);
      break;
    case wire::Request::kTurn:
      took_turns_ = true;
      reply.add_states(store_.turns().answer(
          this, fmt::format("{} {} {}", caller_.user, caller_.read_only, caller_.subject), request.turn(), arrived_));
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
      answer_remote(request, reply);
  }
  return response;
}

void Requests::info(const std::string& name, bool asks_remote, wire::Reply& reply) {
  const Name whose = store_.name_for(caller_, name);
  if (asks_remote && !remote_url().empty() && store_.registry().named(whose).empty()) {
    // Asking makes no copy.
    check_name(name);
    if (const std::optional<Manifest> found = remote().look_up(whose)) {
      Describer(caller_).add(*found, Detail::full, reply);
      return;
    }
  } else if (asks_remote) {
    refresh(name);
  }
  const auto [sealed, filling] = store_.find(caller_, name);
  if (!sealed && !filling) store_.registry().fail_missing(name);
  Describer(caller_).add(sealed ? *sealed : *filling, Detail::full, reply);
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
  refresh(request.name());
  const bool revokes = wanted.access() == wire::Grant::NONE;
  store_.share(caller_, request.name(), grant, revokes);
  if (!remote_url().empty()) remote().update_sharing(store_.name_for(caller_, request.name()), grant, revokes);
}

void Requests::list_tokens(wire::Reply& reply) const {
  for (const Tokens::Token& token : services_.tokens.list(caller_)) {
    wire::Reply::Token& shown = *reply.add_tokens();
    shown.set_name(token.name());
    shown.set_user(shown_user(user_of(Tokens::user_for(token))));
    shown.set_write(token.write());
    shown.set_created(token.created());
  }
}

}  // namespace tensorstash::daemon
