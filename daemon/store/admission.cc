// Which version a new writer gets.

#include <algorithm>

#include "codec/checks.h"
#include "codec/fail.h"
#include "codec/limits.h"
#include "codec/names.h"
#include "daemon/store/store.h"

namespace tensorstash::daemon {
namespace {

using Request = wire::Request::OpenWriter;

/// A folder, and a block for each of its files.
constexpr uint64_t empty_version_bytes = 5 * Space::block_bytes;

/// What a writer's settings add to the two copies of a manifest.
uint64_t added_bytes(const Request& request, const Manifest& manifest) {
  const size_t had = manifest.metadata().size() + manifest.checks().size();
  return 2 * (std::max(had, request.metadata().size() + request.checks().size()) - had);
}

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
bool comes_late(const Attendance& attendance, const Request& request, Instant arrived) {
  return attendance.all_closed() && !attendance.processes.contains(request.process()) &&
         ago(arrived, request.process_age_ms()) < attendance.last_close;
}

[[noreturn]] void fail_live(const std::string& name) {
  fail(Code::already_exists, R"({} has a live writer; close or abandon it first, or go on from it with mode="resume")",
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

std::shared_ptr<Store::Writer> Store::open_writer(const Caller& caller, const Request& request,
                                                  std::function<bool()> has_hung_up, Instant arrived) {
  check_request(request);
  const Place place{name_for(caller, request.name()), request.cache_key()};
  // Before any lock, so that a stranger cannot tell from the wait that the name is in use.
  check_access(caller, place.name, Access::read);
  registry_.settle();
  auto writer = std::make_shared<Writer>();
  writer->caller_ = caller;
  writer->slot_ = slot_for(place);
  writer->id_ = ++last_writer_;
  writer->has_hung_up_ = std::move(has_hung_up);
  writer->all_or_nothing_ = request.all_or_nothing();
  Slot& slot = *writer->slot_;
  const std::shared_ptr<Slot> named = slot_for({place.name});

  // Room cannot be made under the locks, so a writer that needs some chooses again once it has it.
  for (Space::Promise room;;) {
    uint64_t bytes = 0;
    uint64_t sparse_bytes = 0;
    {
      const std::lock_guard name_lock(named->mutex);
      std::unique_lock key_lock(slot.mutex, std::defer_lock);
      if (named.get() != &slot) key_lock.lock();
      const auto [version, extends] = choose_version(caller, slot, request, arrived);
      if (!version) {
        const auto base = extends ? registry_.find(place).sealed : nullptr;
        bytes = empty_version_bytes + 2 * (request.ByteSizeLong() + (base ? base->manifest()->ByteSizeLong() : 0)) +
                (base ? base->manifest()->length() * sizeof(uint64_t) : 0);
        sparse_bytes = request.length() * sizeof(uint64_t);
      } else if (!version->manifest()->sealed()) {
        bytes = added_bytes(request, *version->manifest());
      }
      if (bytes == 0 || room) {
        writer->version_ = version ? version : start_version(slot, request, extends);
        attach(writer, request);
        return writer;
      }
    }
    room = space_.charge_new(place.name.owner, bytes, sparse_bytes);
  }
}

void Store::attach(const std::shared_ptr<Writer>& writer, const Request& request) {
  Slot& slot = *writer->slot_;
  const std::shared_ptr<Version>& version = writer->version_;
  if (!request.cache_key().empty() || version->manifest()->sealed()) writer->hold_ = version->hold();
  if (!request.cache_key().empty() && (request.version().empty() || request.mode() == Request::REPLACE)) {
    // Which cache a bare name means is not for a mere reader to choose.
    access_to(writer->caller_, slot.place.name) >= Access::write ? version->mark_used() : version->mark_active();
  }
  writer->first_index_ = version->manifest()->length();
  if (version->manifest()->sealed()) return;
  check_joinable(slot, request);
  guarded(slot, [&] {
    if (!slot.fill) slot.fill = std::make_unique<Fill>(disk_, version);
    apply_settings(request, slot.fill->manifest());
    writer->checks_ = slot.fill->manifest().checks();
    writer->check_percent_ = check_percent_of(slot.fill->manifest());
    // A resumed writer is told the length, so that must be durable, even if the last save failed.
    if (request.mode() == Request::RESUME) slot.fill->commit();
  });
  if (request.cache_key().empty()) version->attendance().processes.insert(request.process());
  ++version->attendance().unclosed;
  writer->attached_ = true;
  slot.writers.push_back(writer);
}

Store::Choice Store::choose_version(const Caller& caller, Slot& slot, const Request& request, Instant arrived) {
  const bool only_reads =
      registry_.find(slot.place).sealed && !request.cache_key().empty() && request.mode() != Request::REPLACE;
  check_access(caller, slot.place.name, only_reads ? Access::read : Access::write);
  expel_unwelcome(slot);
  if (!request.cache_key().empty()) return choose_cache(slot, request);
  if (!registry_.caches(slot.place.name).empty()) {
    fail(Code::already_exists, "{} is the name of a cache; choose another, or delete the cache", quote(slot.name()));
  }
  return request.build_key().empty() ? choose_plain(slot, request, arrived) : choose_build(slot, request, arrived);
}

Store::Choice Store::choose_cache(Slot& slot, const Request& request) {
  const auto [sealed, filling] = registry_.find(slot.place);
  std::shared_ptr<Version> current = sealed ? sealed : filling;
  const bool is_named = current && current->id() == request.version();
  if (request.mode() != Request::REPLACE && !request.version().empty() && !is_named) {
    fail(Code::not_found, "cache {} has been deleted or started again", quote(slot.name()));
  }
  if (const auto kept = registry_.find({slot.place.name}); kept.sealed || kept.filling) {
    fail(Code::already_exists, "{} is the name of a kept dataset; give the cache another", quote(slot.name()));
  }
  if (request.mode() == Request::REPLACE && is_named) return {};
  if (current && !lengths_agree(*current->manifest(), request)) {
    fail(Code::invalid_argument, "cache {} has another length under the same key", quote(slot.name()));
  }
  if (sealed || (filling && request.has_length())) return {current};
  // Another pass over a source may take another order, so only a writer that checks what is there goes on from it.
  if (request.mode() != Request::RESUME) return {};
  take_over(slot);
  return {filling};
}

Store::Choice Store::choose_build(Slot& slot, const Request& request, Instant arrived) {
  if (request.mode() == Request::REPLACE) return choose_plain(slot, request, arrived);
  const auto is_same = [&](const auto& version) {
    return version && version->manifest()->build_key() == request.build_key();
  };
  const bool live = slot.has_live_writer();
  if (!live) take_over(slot);
  const auto [sealed, filling] = registry_.find(slot.place);
  if (is_same(sealed) && !is_same(filling)) return {sealed};
  if (live) fail_live(slot.name());
  if (is_same(filling)) return {filling};
  const auto is_by_hand = [](const auto& version) {
    return version && version->manifest()->build_key().empty() &&
           (version->manifest()->sealed() || version->manifest()->flushed());
  };
  if (is_by_hand(sealed) || is_by_hand(filling)) {
    fail(Code::already_exists, R"({} holds elements from a writer; build with mode="replace" to start again)",
         quote(slot.name()));
  }
  return {};
}

Store::Choice Store::choose_plain(Slot& slot, const Request& request, Instant arrived) {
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
      if (sealed->manifest()->length() == request.length()) return {sealed};
      fail(Code::already_exists, R"({} is sealed with {} elements, not {}; write with mode="replace" to start again)",
           name, sealed->manifest()->length(), request.length());
    }
    return {.extends = mode == Request::EXTEND || mode == Request::RESUME};
  }

  const auto manifest = filling->manifest();
  if (mode == Request::RESUME) {
    check_resumable(*manifest, request);
    return {filling};
  }
  if (request.has_length() && lengths_agree(*manifest, request)) {
    const bool same_run = mode != Request::REPLACE || comes_late(filling->attendance(), request, arrived);
    if (live || (manifest->flushed() && same_run)) return {filling};
  }
  if (live) fail_live(slot.name());
  if (manifest->flushed() && mode != Request::REPLACE) {
    fail(Code::already_exists,
         R"({} is unfinished, with {} elements stored; write with mode="resume" to go on, or "replace" to start again)",
         name, manifest->length());
  }
  return {.extends = mode == Request::EXTEND};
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
  if (manifest.has_expected_length()) manifest.set_extends_unordered(true);
  manifest.clear_expected_length();
  manifest.clear_checkpoint();
  manifest.set_cache_key(request.cache_key());
  manifest.set_origin(request.origin());
  apply_settings(request, manifest);
  if (request.has_length()) manifest.set_expected_length(request.length());
  std::shared_ptr<Version> fresh = registry_.start(std::move(manifest), sealed.get());
  // A discarded cache goes last, so that its name stays shared.
  if (sealed && !request.cache_key().empty()) registry_.retire(sealed);
  return fresh;
}

}  // namespace tensorstash::daemon
