#include "daemon/server/requests.h"

#include <openssl/crypto.h>
#include <unistd.h>

#include "codec/fail.h"
#include "codec/frame.h"

namespace tensorstash::daemon {
namespace {

void describe(const Version& version, bool in_full, wire::Version& out) {
  const auto manifest = version.manifest();
  out.set_name(manifest->name());
  out.set_id(version.id());
  out.set_sealed(manifest->sealed());
  out.set_length(manifest->length());
  if (manifest->has_expected_length()) out.set_expected_length(manifest->expected_length());
  out.set_raw_bytes(manifest->raw_bytes());
  out.set_disk_bytes(version.disk_bytes());
  out.set_segments(static_cast<uint64_t>(manifest->segments_size()));
  out.set_codec(manifest->codec());
  out.set_modified(manifest->modified());
  out.set_cache_key(manifest->cache_key());
  out.set_checkpoint(manifest->checkpoint());
  if (!in_full) return;
  out.set_origin(manifest->origin());
  out.set_metadata(manifest->metadata());
  out.set_summary(manifest->summary());
  out.set_checks(manifest->checks());
  out.set_check_percent(check_percent_of(*manifest));
}

[[noreturn]] void fail_incomplete(const Manifest& manifest) {
  if (!manifest.cache_key().empty()) {
    fail(Code::incomplete, "cache {} has {} elements so far; it is sealed once all have been read through it",
         quote(manifest.name()), manifest.length());
  }
  fail(Code::incomplete,
       R"({} has {} elements so far and is not sealed; close its writer, or finish it with mode="resume")",
       quote(manifest.name()), manifest.length());
}

bool tokens_match(const std::string& given, const std::string& expected) {
  return !expected.empty() && given.size() == expected.size() &&
         CRYPTO_memcmp(given.data(), expected.data(), expected.size()) == 0;
}

}  // namespace

wire::Reply greet(const Context& context, const Peer& peer, const wire::Request& request) {
  if (!request.has_hello()) fail(Code::invalid_argument, "malformed frame: the first request must be a hello");
  if (request.hello().protocol() != protocol_version) {
    fail(Code::unimplemented, "the client speaks protocol {} and the daemon (version {}) speaks {}; upgrade the older",
         request.hello().protocol(), TENSORSTASH_VERSION, protocol_version);
  }
  if (peer.user && *peer.user != ::geteuid()) {
    fail(Code::permission_denied, "this daemon serves only its own user ({}), and not user {}", ::geteuid(),
         *peer.user);
  }
  if (!peer.user && !tokens_match(request.hello().token(), context.token)) {
    fail(Code::permission_denied, "the token is {}; give the daemon's as token= or in $TENSORSTASH_TOKEN",
         request.hello().token().empty() ? "missing" : "wrong");
  }
  wire::Reply reply;
  reply.set_protocol(protocol_version);
  return reply;
}

wire::Reply error_reply(const std::exception_ptr& failure) {
  wire::Reply reply;
  const auto set = [&](Code code, const std::string& message) {
    reply.mutable_error()->set_code(static_cast<uint32_t>(code));
    reply.mutable_error()->set_message(message);
  };
  try {
    std::rethrow_exception(failure);
  } catch (const Error& error) {
    set(error.code(), error.what());
  } catch (const std::bad_alloc&) {
    set(Code::resource_exhausted, "the daemon is out of memory");
  } catch (const std::exception& error) {
    set(Code::unavailable, fmt::format("the daemon failed: {}", error.what()));
  }
  return reply;
}

wire::Reply writer_opened(const Store::Writer& writer) {
  wire::Reply reply;
  reply.set_length(writer.first_index());
  wire::Version& version = *reply.add_versions();
  describe(writer.version(), false, version);
  version.set_checks(writer.checks());
  version.set_check_percent(writer.check_percent());
  return reply;
}

wire::Reply writer_reply(Store& store, Store::Writer& writer, const wire::Request& request) {
  wire::Reply reply;
  switch (request.kind_case()) {
    case wire::Request::kFlush:
      store.flush(writer);
      break;
    case wire::Request::kCheckpoint:
      store.flush(writer, request.checkpoint());
      break;
    case wire::Request::kClose:
      store.close(writer);
      break;
    case wire::Request::kAbandon:
      store.abandon(writer);
      break;
    case wire::Request::kMissing:
      for (const uint64_t number : store.missing_runs(writer)) reply.add_runs(number);
      break;
    case wire::Request::kClaim:
      store.claim(writer, request.claim(), reply);
      break;
    default:
      fail(Code::invalid_argument, "the request is out of place on a writer's connection");
  }
  return reply;
}

Requests::~Requests() {
  if (took_turns_) context_.store.turns().release(this);
}

Response Requests::answer(const wire::Request& request) {
  Registry& registry = context_.store.registry();
  Response response;
  wire::Reply& reply = response.reply;
  switch (request.kind_case()) {
    case wire::Request::kStatus:
      status(*reply.mutable_status());
      break;
    case wire::Request::kList:
      for (const auto& version : registry.all()) describe(*version, false, *reply.add_versions());
      break;
    case wire::Request::kInfo: {
      const auto [sealed, filling] = registry.find_named(request.info());
      if (!sealed && !filling) registry.fail_missing(request.info());
      describe(sealed ? *sealed : *filling, true, *reply.add_versions());
      break;
    }
    case wire::Request::kRemove:
      context_.store.remove(request.remove());
      break;
    case wire::Request::kOpen:
      return open(request.open());
    case wire::Request::kOpenSegment:
      return open_segment(request.open_segment());
    case wire::Request::kCheckFiles:
      for (const std::string& problem : sealed_version(request.check_files())->check_files())
        reply.add_problems(problem);
      break;
    case wire::Request::kProgress:
      progress(request.progress(), reply);
      break;
    case wire::Request::kTurn:
      took_turns_ = true;
      reply.add_states(context_.store.turns().answer(this, request.turn()));
      break;
    case wire::Request::KIND_NOT_SET:
      fail(Code::unimplemented, "this daemon (version {}) does not know the request; upgrade it", TENSORSTASH_VERSION);
    default:
      fail(Code::invalid_argument, "the request is out of place on this connection");
  }
  return response;
}

std::shared_ptr<MappedVersion> Requests::lease(const std::string& id, bool repair) {
  auto mapped = context_.store.registry().version(id)->mapped(repair);
  return leases_[id] = std::move(mapped);
}

void Requests::status(wire::Reply::Status& out) const {
  const Registry& registry = context_.store.registry();
  out.set_version(TENSORSTASH_VERSION);
  out.set_pid(static_cast<uint32_t>(::getpid()));
  out.set_data_folder(context_.folder);
  out.set_uptime_seconds(
      static_cast<uint64_t>((std::chrono::steady_clock::now() - context_.started) / std::chrono::seconds(1)));
  out.set_connections(context_.connections);
  std::string last_name;
  for (const auto& version : registry.all()) {
    const std::string name = version->manifest()->name();
    if (std::exchange(last_name, name) != name) out.set_datasets(out.datasets() + 1);
    out.set_disk_bytes(out.disk_bytes() + version->disk_bytes());
  }
  out.set_free_bytes(std::filesystem::space(context_.folder).available);
  for (const std::string& folder : registry.unreadable()) out.add_unreadable(folder);
}

Response Requests::open(const wire::Request::Open& request) {
  const Registry& registry = context_.store.registry();
  if (request.pass_file()) check_can_pass_descriptors();
  while (true) {
    const auto [sealed, filling] = request.version().empty() ? registry.find_named(request.name())
                                                             : Registry::Versions{registry.version(request.version())};
    if (!sealed && filling) fail_incomplete(*filling->manifest());
    if (!sealed) registry.fail_missing(request.name());
    try {
      Response response;
      if (request.pass_file()) {
        response.descriptor = sealed->lease(request.repair());
      } else {
        lease(sealed->id(), request.repair());
      }
      describe(*sealed, true, *response.reply.add_versions());
      return response;
    } catch (const Error&) {
      const bool replaced_meanwhile = request.version().empty() && registry.find_named(request.name()).sealed != sealed;
      if (!replaced_meanwhile) throw;
    }
  }
}

Response Requests::open_segment(const wire::Request::OpenSegment& request) const {
  if (request.pass_file()) check_can_pass_descriptors();
  OpenedSegment opened = context_.store.registry().version(request.version())->open_segment(request.segment());
  Response response;
  if (!opened.file) return response;
  wire::Reply::Segment& segment = *response.reply.mutable_segment();
  segment.set_salt(opened.salt);
  segment.set_records_end(opened.records_end);
  segment.set_definitions(std::move(opened.definitions));
  if (request.pass_file()) response.descriptor = std::move(opened.file);
  return response;
}

void Requests::progress(const wire::Request::Progress& request, wire::Reply& reply) const {
  const auto [version, writing] = context_.store.progress(request);
  reply.set_writing(writing);
  describe(*version, false, *reply.add_versions());
  for (const bool stored : version->stored({request.indices().data(), static_cast<size_t>(request.indices_size())})) {
    reply.add_states(stored ? wire::Reply::DONE : wire::Reply::PENDING);
  }
}

std::shared_ptr<Version> Requests::sealed_version(const std::string& id) const {
  std::shared_ptr<Version> version = context_.store.registry().version(id);
  if (!version->manifest()->sealed()) fail_incomplete(*version->manifest());
  return version;
}

void Requests::check_can_pass_descriptors() const {
  if (!peer_.user) fail(Code::invalid_argument, "descriptors cannot be passed over TCP");
}

}  // namespace tensorstash::daemon
