// The requests that readers make.

#include "codec/fail.h"
#include "daemon/remote/parts.h"
#include "daemon/remote/remote.h"
#include "daemon/requests/requests.h"

namespace tensorstash::daemon {
namespace {

using Detail = Describer::Detail;

/// Keeps a reply well under the frame limit.
constexpr uint64_t stored_order_count_max = 262'144;

[[noreturn]] void fail_incomplete(const Version& version) {
  const Manifest manifest = *version.manifest();
  if (const std::optional<PartNote> note = PartNote::of(version); note && note->closed_ms != 0) {
    fail(Code::incomplete,
         R"({} lacks other hosts' parts; wait until all have closed their writers, or finish it with mode="resume")",
         quote(manifest.name()));
  }
  if (!manifest.cache_key().empty()) {
    fail(Code::incomplete, "cache {} has {} elements so far; it is sealed once all have been read through it",
         quote(manifest.name()), manifest.length());
  }
  fail(Code::incomplete,
       R"({} has {} elements so far and is not sealed; close its writer, or finish it with mode="resume")",
       quote(manifest.name()), manifest.length());
}

/// Whether it is a part of a fill that may never end, although every host has closed its writers.
bool is_in_doubt(const Version& filling) {
  const std::optional<PartNote> note = PartNote::of(filling);
  return note && note->is_repeated && note->closed_ms != 0;
}

template <typename Repeated>
std::span<const uint64_t> span_of(const Repeated& indices) {
  return {indices.data(), static_cast<size_t>(indices.size())};
}

}  // namespace

std::shared_ptr<Version> Requests::version_with(const std::string& id) const {
  std::shared_ptr<Version> version = store_.version(caller_, id);
  if (!version->manifest()->copy().staged()) return version;
  // A forced pull of the same version must not make the kept one's readers depend on the remote.
  const auto kept = store_.registry().find({published_name(*version->manifest()), version->manifest()->cache_key()});
  const bool is_same = kept.sealed && kept.sealed->id() == id;
  return is_same && caller_.access_to(*kept.sealed->manifest()) != Access::none ? kept.sealed : version;
}

std::shared_ptr<Version> Requests::sealed_version(const std::string& id) const {
  std::shared_ptr<Version> version = version_with(id);
  if (!version->manifest()->sealed()) fail_incomplete(*version);
  return version;
}

Response Requests::open(const wire::Request::Open& request) {
  if (request.pass_file()) check_can_pass_descriptors();
  if (!request.version().empty()) {
    // A handle that was saved must not outlast sharing that has ended on another host.
    const auto manifest = version_with(request.version())->manifest();
    const bool is_guest = caller_.access_to_all_of(owner_of(*manifest)) == Access::none;
    if (is_guest && manifest->has_copy() && !remote_url().empty()) remote().refresh(published_name(*manifest));
    return lease(version_with(request.version()), request);
  }
  while (true) {
    refresh(request.name());
    const auto [sealed, filling] = store_.find(caller_, request.name());
    if (filling && (!sealed || is_in_doubt(*filling))) fail_incomplete(*filling);
    if (!sealed) store_.registry().fail_missing(request.name());
    try {
      Response response = lease(sealed, request);
      sealed->mark_active();
      return response;
    } catch (const Error&) {
      const bool replaced_meanwhile = store_.find(caller_, request.name()).sealed != sealed;
      if (!replaced_meanwhile) throw;
    }
  }
}

Response Requests::lease(const std::shared_ptr<Version>& version, const wire::Request::Open& request) {
  Response response;
  const std::shared_ptr<Copy> copy = services_.remotes.copy_of(version);
  if (copy && request.repair()) copy->blocks().distrust();
  if (request.pass_file()) {
    response.descriptor = copy ? copy->blocks().lease_if_whole() : version->lease(request.repair());
  } else {
    leases_[version->id()] = copy ? copy->mapped() : version->mapped(request.repair());
  }
  wire::Version& described = Describer(caller_).add(*version, Detail::full, response.reply);
  if (copy) described.set_room_bytes(response.descriptor ? version->disk_bytes() : store_.space().room_for(*version));
  return response;
}

Response Requests::open_segment(const wire::Request::OpenSegment& request) {
  if (request.pass_file()) check_can_pass_descriptors();
  const std::shared_ptr<Version> version = version_with(request.version());
  const std::shared_ptr<Copy> copy = services_.remotes.copy_of(version);
  const auto claim = copy ? copy->fetch_segment(request.segment(), request.pass_file(), watch(false)) : nullptr;
  OpenedSegment opened = version->open_segment(request.segment());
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

ReadStream Requests::read(const wire::Request::Read& request) {
  const std::shared_ptr<Version> version = version_with(request.version());
  const std::shared_ptr<Copy> copy = services_.remotes.copy_of(version);
  if (!copy) return {leases_[version->id()] = version->mapped(request.repair()), request};
  if (request.repair()) copy->blocks().distrust();
  const auto fetch = [this, copy](std::span<const uint64_t> indices) {
    Copy::Fetched fetched = copy->fetch(indices, watch(false));
    return ReadStream::Fetched{fetched.count, std::move(fetched.claim), copy->blocks().is_whole()};
  };
  return {leases_[version->id()] = copy->mapped(), request, fetch};
}

void Requests::progress(const wire::Request::Progress& request, wire::Reply& reply) {
  if (request.version().empty()) refresh(request.name());
  const auto [version, writing] = store_.progress(caller_, request);
  reply.set_writing(writing);
  Describer(caller_).add(*version, Detail::listing, reply);
  const bool is_cache = !version->manifest()->cache_key().empty();
  for (const bool stored : version->stored(span_of(request.indices()))) {
    reply.add_states(stored ? wire::Reply::DONE : wire::Reply::PENDING);
    // Only a cache that can no longer store asks like this, and then computes.
    if (is_cache && !stored) ++store_.counters().cache_misses;
  }
}

void Requests::prefetch(const wire::Request::Prefetch& request) {
  if (const std::shared_ptr<Copy> copy = services_.remotes.copy_of(sealed_version(request.version()))) {
    leases_[request.version()] = copy->mapped();
    copy->prefetch(span_of(request.indices()), watch(false));
  }
}

void Requests::stored_order(const wire::Request::StoredOrder& request, wire::Reply& reply) {
  const std::shared_ptr<Version> version = sealed_version(request.version());
  const std::shared_ptr<Copy> copy = services_.remotes.copy_of(version);
  const std::span<const uint64_t> runs = span_of(request.runs());
  const std::vector<uint64_t> order = copy ? copy->stored_order(runs, stored_order_count_max, watch(false))
                                           : version->stored_order(runs, stored_order_count_max, {});
  reply.mutable_indices()->Add(order.begin(), order.end());
}

void Requests::check_can_pass_descriptors() const {
  if (!is_local_) fail(Code::invalid_argument, "descriptors cannot be passed over TCP");
}

}  // namespace tensorstash::daemon
