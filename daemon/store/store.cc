#include "daemon/store/store.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "codec/fail.h"
#include "system/address.h"

namespace tensorstash::daemon {
namespace {

constexpr uint32_t samples_max = 64;
/// Each takes memory for as long as its writer holds it.
constexpr int claims_max = 16'384;
/// How long followers wait for another rank, after all the writers of a fill with a length have closed.
constexpr std::chrono::seconds late_rank_time{30};

/// A build's elements count only up to its last checkpoint.
bool is_build(Fill& fill) { return !fill.manifest().build_key().empty(); }

/// Whether a fill that extends `sealed` has changed nothing.
bool adds_nothing(const Manifest& fill, const Manifest& sealed) {
  return fill.length() == sealed.length() && fill.metadata() == sealed.metadata() && fill.checks() == sealed.checks() &&
         check_percent_of(fill) == check_percent_of(sealed) &&
         (fill.build_key().empty() || fill.build_key() == sealed.build_key()) &&
         std::equal(fill.segments().begin(), fill.segments().end(), sealed.segments().begin(), sealed.segments().end(),
                    [](const auto& a, const auto& b) { return a.id() == b.id(); });
}

}  // namespace

Store::Store(Disk& disk, const Path& folder)
    : disk_(disk),
      registry_(disk, folder / versions_folder_name),
      space_(registry_, counters_, folder, std::bind_front(&Store::evict, this)) {}

std::shared_ptr<Store::Slot> Store::slot_for(const Place& place) {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<Slot> slot = slots_[place].lock();
  if (!slot) {
    slots_[place] = slot = std::make_shared<Slot>();
    slot->place = place;
  }
  return slot;
}

void Store::guarded(Slot& slot, const std::function<void()>& action) {
  try {
    action();
  } catch (const std::exception& error) {
    spdlog::error("writing {} failed: {}", quote(slot.name()), error.what());
    ++counters_.write_failures;
    fall_back(slot, std::current_exception());
    throw;
  }
}

bool Store::with_fill(Writer& writer, const std::function<void(Slot&)>& action) {
  Slot& slot = *writer.slot_;
  const std::lock_guard lock(slot.mutex);
  if (writer.shut_out_) std::rethrow_exception(writer.shut_out_);
  if (!writer.attached_) return false;
  check_access(writer.caller_, slot.place.name, Access::write);
  guarded(slot, [&] { action(slot); });
  return true;
}

void Store::append(Writer& writer, Frame& frame) {
  // Nothing may be evicted for a frame that will not be stored.
  if (!with_fill(writer, [](Slot& /*slot*/) {})) return;
  const uint64_t bytes = frame.stored_bytes();
  uint64_t spare_bytes = 0;
  try {
    spare_bytes = space_.charge(*writer.version_, bytes);
  } catch (const Error&) {
    // The client may not hear of this for a long time, and others would wait for it.
    with_fill(writer, [&](Slot& slot) { slot.fill->drop_claims(writer.id_); });
    throw;
  }
  // Until the fill has the frame, a failure or a version that others have completed leaves nothing to count.
  const auto refund = [bytes](Version* version) { version->vacate(bytes); };
  std::unique_ptr<Version, decltype(refund)> charged(writer.version_.get(), refund);
  with_fill(writer, [&](Slot& slot) {
    std::ignore = charged.release();
    const uint64_t more = slot.fill->append(writer.id_, frame, spare_bytes);
    if (more > 0) space_.add_unforeseen(*writer.version_, more);
    counters_.written_raw_bytes += frame.payload.size();
    counters_.written_stored_bytes += bytes;
  });
}

void Store::flush(Writer& writer, std::optional<uint64_t> checkpoint) {
  if (!checkpoint && !writer.version_->manifest()->build_key().empty()) {
    fail(Code::invalid_argument, "a build is flushed with a checkpoint");
  }
  with_fill(writer, [&](Slot& slot) {
    if (checkpoint) slot.fill->manifest().set_checkpoint(*checkpoint);
    slot.fill->manifest().set_flushed(slot.fill->manifest().length() > 0);
    commit(slot);
  });
}

void Store::close(Writer& writer) {
  with_fill(writer, [&](Slot& slot) {
    Manifest& manifest = slot.fill->manifest();
    manifest.set_flushed(manifest.length() > 0);
    if (manifest.has_expected_length()) {
      leave(slot, writer);
      --writer.version_->attendance().unclosed;
      writer.version_->attendance().last_close = std::chrono::steady_clock::now();
    } else {
      seal(slot);
    }
  });
}

void Store::close_part(Writer& writer) {
  with_fill(writer, [&](Slot& slot) {
    slot.fill->leave(writer.id_);
    slot.fill->commit();
    end_fill(slot, nullptr);
  });
}

void Store::abandon(Writer& writer) {
  Slot& slot = *writer.slot_;
  const std::lock_guard lock(slot.mutex);
  writer.hold_.reset();
  const bool alone = slot.writers.size() == (writer.attached_ ? 1 : 0);
  if (writer.all_or_nothing_ && alone && registry_.find(slot.place).filling == writer.version_ &&
      !writer.version_->manifest()->flushed()) {
    end_fill(slot, nullptr);
    return registry_.retire(writer.version_);
  }
  if (writer.attached_) guarded(slot, [&] { leave(slot, writer); });
}

std::vector<uint64_t> Store::missing_runs(Writer& writer) {
  std::vector<uint64_t> runs;
  with_fill(writer, [&](Slot& slot) { runs = slot.fill->missing_runs(); });
  return runs;
}

void Store::claim(Writer& writer, const wire::Request::Claim& request, wire::Reply& reply) {
  const auto manifest = writer.version_->manifest();
  const auto is_inside = [&](uint64_t index) { return index < manifest->expected_length(); };
  if (manifest->cache_key().empty() || !manifest->has_expected_length() || request.samples() > samples_max ||
      request.indices_size() > claims_max ||
      !std::all_of(request.indices().begin(), request.indices().end(), is_inside)) {
    fail(Code::invalid_argument, "a claim is for at most {} indices within a cache's length, and {} samples",
         claims_max, samples_max);
  }
  with_fill(writer, [&](Slot& slot) {
    if (slot.fill->claim(writer.id_, request, reply) || slot.fill->is_complete()) commit(slot);
  });
  counters_.cache_misses += std::ranges::count(reply.states(), wire::Reply::YOURS);
  reply.set_sealed(writer.version_->manifest()->sealed());
}

Store::Progress Store::progress(const Caller& caller, const wire::Request::Progress& request) {
  std::shared_ptr<Version> version;
  if (request.version().empty()) {
    const auto [sealed, filling] = find(caller, request.name());
    if (!sealed && !filling) registry_.fail_missing(request.name());
    version = filling ? filling : sealed;
  } else {
    version = this->version(caller, request.version());
  }
  const std::shared_ptr<Slot> slot = slot_for(place_of(*version->manifest()));
  const std::lock_guard lock(slot->mutex);
  if (version->manifest()->sealed()) return {version};
  const auto [sealed, filling] = registry_.find(slot->place);
  // The name may have been deleted and written again, unshared.
  const bool is_readable = sealed && caller.access_to(*sealed->manifest()) >= Access::read;
  if (version != filling) {
    if (is_readable && adds_nothing(*version->manifest(), *sealed->manifest())) return {sealed};
    fail(Code::not_found, "{} was deleted or started again before it was sealed", quote(slot->name()));
  }
  const Attendance& attendance = version->attendance();
  const bool writing =
      !slot->writers.empty() ||
      (attendance.all_closed() && std::chrono::steady_clock::now() < attendance.last_close + late_rank_time);
  if (request.version().empty() && is_readable && !writing) return {sealed};
  return {version, writing};
}

void Store::commit(Slot& slot) {
  if (slot.fill->is_complete()) return seal(slot);
  slot.fill->commit();
}

void Store::seal(Slot& slot) {
  const std::shared_ptr<Version> version = slot.fill->version();
  const std::shared_ptr<Version> sealed = registry_.find(slot.place).sealed;
  if (sealed && adds_nothing(slot.fill->manifest(), *sealed->manifest())) {
    // Keeping the version's id keeps its handles and saved loader states valid.
    registry_.retire(version);
  } else {
    slot.fill->seal();
    registry_.promote(version);
    spdlog::debug("sealed {} with {} elements", quote(slot.name()), version->manifest()->length());
  }
  end_fill(slot, nullptr);
}

void Store::leave(Slot& slot, Writer& writer) {
  if (is_build(*slot.fill)) return fall_back(slot, nullptr);
  slot.fill->drop_claims(writer.id_);
  slot.fill->leave(writer.id_);
  commit(slot);
  writer.attached_ = false;
  std::erase_if(slot.writers, [&](const auto& other) { return other.get() == &writer; });
  if (slot.writers.empty()) slot.fill.reset();
}

void Store::shut_out(Slot& slot, Writer& writer, const std::exception_ptr& reason) {
  writer.shut_out_ = reason;
  writer.hold_.reset();
  if (writer.attached_) guarded(slot, [&] { leave(slot, writer); });
}

void Store::take_over(Slot& slot) {
  const Error reason(Code::unavailable, fmt::format("another writer has taken over {}", quote(slot.name())));
  for (const std::shared_ptr<Writer>& writer : std::vector(slot.writers)) {
    shut_out(slot, *writer, std::make_exception_ptr(reason));
  }
}

void Store::fall_back(Slot& slot, const std::exception_ptr& reason) {
  end_fill(slot, reason);
  try {
    if (const auto filling = registry_.find(slot.place).filling) filling->trim();
  } catch (const std::exception& error) {
    spdlog::warn("{}", error.what());
  }
}

void Store::discard(Slot& slot, const char* why) {
  end_fill(slot, std::make_exception_ptr(Error(Code::not_found, fmt::format("{} {}", quote(slot.name()), why))));
  const auto [sealed, filling] = registry_.find(slot.place);
  if (filling) registry_.retire(filling);
  if (sealed) registry_.retire(sealed);
}

void Store::end_fill(Slot& slot, const std::exception_ptr& reason) {
  for (const std::shared_ptr<Writer>& writer : slot.writers) {
    writer->attached_ = false;
    if (!writer->shut_out_) writer->shut_out_ = reason;
    if (reason) writer->hold_.reset();
  }
  slot.writers.clear();
  slot.fill.reset();
}

void Store::remove(const Caller& caller, const std::string& text) {
  const Name name = name_for(caller, text);
  check_access(caller, name, Access::manage);
  const std::shared_ptr<Slot> slot = slot_for({name});
  const std::lock_guard lock(slot->mutex);
  registry_.settle();
  registry_.retire_leaving(name);
  const auto [sealed, filling] = registry_.find_named(name);
  if (!sealed && !filling) registry_.fail_missing(text);
  const char* const why = "was deleted while it was being written";
  discard(*slot, why);
  for (const std::shared_ptr<Version>& cache : registry_.caches(name)) {
    const std::shared_ptr<Slot> keyed = slot_for(place_of(*cache->manifest()));
    const std::lock_guard key_lock(keyed->mutex);
    discard(*keyed, why);
  }
  spdlog::info("deleted {}", quote(text));
}

void Store::with_place(const Place& place, const std::function<bool(const Registry::Versions&, bool)>& change) {
  registry_.settle();
  const std::shared_ptr<Slot> named = slot_for({place.name});
  const std::shared_ptr<Slot> slot = slot_for(place);
  const std::lock_guard name_lock(named->mutex);
  std::unique_lock key_lock(slot->mutex, std::defer_lock);
  if (named != slot) key_lock.lock();
  if (!change(registry_.find(place), slot->has_live_writer())) return;
  end_fill(*slot, std::make_exception_ptr(Error(Code::unavailable, "the dataset has been replaced from the remote")));
}

void Store::sync() {
  std::vector<std::shared_ptr<Slot>> slots;
  {
    const std::lock_guard lock(mutex_);
    std::erase_if(slots_, [](const auto& entry) { return entry.second.expired(); });
    for (const auto& [place, slot] : slots_) slots.push_back(slot.lock());
  }
  for (const std::shared_ptr<Slot>& slot : slots) {
    if (!slot) continue;
    const std::lock_guard lock(slot->mutex);
    try {
      expel_unwelcome(*slot);
      if (slot->fill && slot->fill->is_dirty() && !is_build(*slot->fill)) guarded(*slot, [&] { commit(*slot); });
    } catch (const std::exception&) {
      continue;  // It has been logged, and the writers will be told.
    }
  }
}

}  // namespace tensorstash::daemon
