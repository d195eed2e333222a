// Which version a new writer gets.

#include <algorithm>

#include "codec/checks.h"
#include "codec/fail.h"
#include "codec/names.h"
#include "daemon/store/store.h"

namespace tensorstash::daemon {
namespace {

using Request = wire::Request::OpenWriter;

bool lengths_agree(const Manifest& manifest, const Request& request) {
  return manifest.has_expected_length() == request.has_length() && manifest.expected_length() == request.length();
}

void check_resumable(const Manifest& manifest, const Request& request) {
  if (lengths_agree(manifest, request)) return;
  fail(Code::invalid_argument, "{} was started with {}, and must be resumed in the same way", quote(manifest.name()),
       manifest.has_expected_length() ? fmt::format("length={}", manifest.expected_length()) : "no length");
}

/// Whether a writer belongs to the run that left a fill: that run's writers all closed, and this one's process was
/// running by then but was not among them.
bool comes_late(const Attendance& attendance, const Request& request) {
  const auto idle = std::chrono::steady_clock::now() - attendance.last_close;
  return attendance.all_closed() && !attendance.processes.contains(request.process()) &&
         request.process_age_ms() > static_cast<uint64_t>(idle / std::chrono::milliseconds(1));
}

[[noreturn]] void fail_live(const std::string& name) {
  fail(Code::already_exists, R"({} has a live writer; close it first, or take over from it with mode="resume")",
       quote(name));
}

}  // namespace

bool Store::Slot::has_live_writer() const {
  return std::any_of(writers.begin(), writers.end(), [](const auto& writer) { return !writer->has_hung_up_(); });
}

void Store::check_request(const Request& request) {
  check_name(request.name());
  check_metadata(request.metadata());
  check_metadata(request.origin());
  for (const std::string& key : {request.cache_key(), request.build_key()}) {
    if (!key.empty()) check_name(key);
  }
  if (!request.build_key().empty() && (request.has_length() || !request.cache_key().empty())) {
    fail(Code::invalid_argument, "a build appends to a kept dataset, so it takes no length and no cache key");
  }
  if (!Request::Mode_IsValid(request.mode()) || request.codec() > static_cast<uint8_t>(Codec::zstd)) {
    fail(Code::invalid_argument, "the writer's mode or codec is unknown to this daemon");
  }
  if (request.length() > limits::elements) {
    fail(Code::out_of_range, "a length of {} is over the limit of {} elements", request.length(), limits::elements);
  }
  if (request.has_length() && request.mode() == Request::EXTEND) {
    fail(Code::invalid_argument, R"(mode="extend" appends, so it takes no length)");
  }
  check_percent(request.check_percent());
  try {
    serialize_checks(parse_checks(bytes_of(request.checks())));
  } catch (const Error& error) {
    if (error.code() != Code::data_loss) throw;
    fail(Code::invalid_argument, "the writer's checks are malformed: {}", error.what());
  }
}

void Store::check_joinable(Slot& slot, const Request& request) {
  if (!slot.has_live_writer()) return;
  const Manifest& manifest = slot.fill->manifest();
  if ((request.has_checks() && request.checks() != manifest.checks()) ||
      (request.has_check_percent() && request.check_percent() != check_percent_of(manifest))) {
    fail(Code::invalid_argument, "{} has a live writer with other checks or another check_percent; give all the same",
         quote(slot.name()));
  }
}

void Store::apply_settings(const Request& request, Manifest& manifest) {
  manifest.set_codec(request.codec());
  manifest.set_build_key(request.build_key());
  if (request.has_metadata()) manifest.set_metadata(request.metadata());
  if (request.has_checks()) manifest.set_checks(request.checks());
  if (request.has_check_percent()) manifest.set_check_percent(request.check_percent());
}

std::shared_ptr<Version> Store::admit(const Caller& caller, Slot& slot, const Request& request) {
  const std::shared_ptr<Version> sealed = registry_.find(slot.place).sealed;
  const bool only_reads = sealed && !request.cache_key().empty() && request.mode() != Request::REPLACE;
  check_access(caller, slot.place.name, only_reads ? Access::read : Access::write);
  return choose_version(slot, request);
}

std::shared_ptr<Version> Store::choose_version(Slot& slot, const Request& request) {
  if (!request.cache_key().empty()) return choose_cache(slot, request);
  if (!registry_.caches(slot.place.name).empty()) {
    fail(Code::already_exists, "{} is the name of a cache; choose another, or delete the cache", quote(slot.name()));
  }
  return request.build_key().empty() ? choose_plain(slot, request) : choose_build(slot, request);
}

std::shared_ptr<Version> Store::choose_cache(Slot& slot, const Request& request) {
  const auto [sealed, filling] = registry_.find(slot.place);
  std::shared_ptr<Version> current = sealed ? sealed : filling;
  const bool is_named = current && current->id() == request.version();
  if (request.mode() != Request::REPLACE && !request.version().empty() && !is_named) {
    fail(Code::not_found, "cache {} has been deleted or started again", quote(slot.name()));
  }
  if (const auto kept = registry_.find({slot.place.name}); kept.sealed || kept.filling) {
    fail(Code::already_exists, "{} is the name of a kept dataset; give the cache another", quote(slot.name()));
  }
  if (request.mode() == Request::REPLACE && is_named) {
    // The old version goes last, so that the new one is shared as it was.
    std::shared_ptr<Version> fresh = start_version(slot, request, false);
    if (sealed) registry_.retire(sealed);
    return fresh;
  }
  if (current && !lengths_agree(*current->manifest(), request)) {
    fail(Code::invalid_argument, "cache {} has another length under the same key", quote(slot.name()));
  }
  if (sealed || (filling && request.has_length())) return current;
  // What is appended comes from one pass over its source, since another pass may take another order.
  return start_version(slot, request, false);
}

std::shared_ptr<Version> Store::choose_build(Slot& slot, const Request& request) {
  if (request.mode() == Request::REPLACE) return choose_plain(slot, request);
  const auto is_same = [&](const auto& version) {
    return version && version->manifest()->build_key() == request.build_key();
  };
  const bool live = slot.has_live_writer();
  if (!live) take_over(slot);
  const auto [sealed, filling] = registry_.find(slot.place);
  if (is_same(sealed) && !is_same(filling)) return sealed;
  if (live) fail_live(slot.name());
  if (is_same(filling)) return filling;
  const auto is_by_hand = [](const auto& version) {
    return version && version->manifest()->build_key().empty() &&
           (version->manifest()->sealed() || version->manifest()->flushed());
  };
  if (is_by_hand(sealed) || is_by_hand(filling)) {
    fail(Code::already_exists, R"({} holds elements from a writer; build with mode="replace" to start again)",
         quote(slot.name()));
  }
  return start_version(slot, request, false);
}

std::shared_ptr<Version> Store::choose_plain(Slot& slot, const Request& request) {
  const std::string name = quote(slot.name());
  const Request::Mode mode = request.mode();
  const bool live = slot.has_live_writer();
  const bool shares = request.has_length() && slot.fill && lengths_agree(slot.fill->manifest(), request);
  if (!shares && (!live || mode == Request::RESUME)) {
    if (slot.fill && mode == Request::RESUME) check_resumable(slot.fill->manifest(), request);
    take_over(slot);
  }

  const auto [sealed, filling] = registry_.find(slot.place);
  if (mode == Request::CREATE && sealed) {
    fail(Code::already_exists, R"({} exists; write with mode="replace" to start again, or "extend" to add to it)",
         name);
  }
  if (!filling) {
    if (mode == Request::RESUME && sealed && request.has_length()) {
      if (sealed->manifest()->length() == request.length()) return sealed;
      fail(Code::already_exists, R"({} is sealed with {} elements, not {}; write with mode="replace" to start again)",
           name, sealed->manifest()->length(), request.length());
    }
    return start_version(slot, request, mode == Request::EXTEND || mode == Request::RESUME);
  }

  const auto manifest = filling->manifest();
  if (mode == Request::RESUME) {
    check_resumable(*manifest, request);
    return filling;
  }
  if (request.has_length() && lengths_agree(*manifest, request)) {
    const bool same_run = mode != Request::REPLACE || comes_late(filling->attendance(), request);
    if (live || (manifest->flushed() && same_run)) return filling;
  }
  if (live) fail_live(slot.name());
  if (manifest->flushed() && mode != Request::REPLACE) {
    fail(Code::already_exists,
         R"({} is unfinished, with {} elements stored; write with mode="resume" to go on, or "replace" to start again)",
         name, manifest->length());
  }
  return start_version(slot, request, mode == Request::EXTEND);
}

std::shared_ptr<Version> Store::start_version(Slot& slot, const Request& request, bool extend) {
  const Code code =
      request.cache_key().empty() || request.mode() != Request::REPLACE ? Code::unavailable : Code::not_found;
  end_fill(slot, std::make_exception_ptr(Error(code, "another writer has started the dataset again")));
  const auto [sealed, filling] = registry_.find(slot.place);
  if (extend && sealed && sealed->manifest()->has_copy()) {
    fail(Code::invalid_argument, "{} is read through from the remote; pull it first to add to it", quote(slot.name()));
  }
  Manifest manifest = extend && sealed ? *sealed->manifest() : Manifest();
  if (const auto others = registry_.named(slot.place.name); !others.empty()) {
    *manifest.mutable_grants() = others.front()->manifest()->grants();
  }
  if (filling) registry_.retire(filling);
  manifest.set_name(slot.name());
  set_owner(manifest, slot.place.name.owner);
  manifest.clear_id();
  manifest.clear_sealed();
  manifest.clear_flushed();
  manifest.clear_expected_length();
  manifest.clear_checkpoint();
  manifest.set_cache_key(request.cache_key());
  manifest.set_origin(request.origin());
  apply_settings(request, manifest);
  if (request.has_length()) manifest.set_expected_length(request.length());
  return registry_.start(std::move(manifest), sealed.get());
}

}  // namespace tensorstash::daemon
