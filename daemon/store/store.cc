#include "daemon/store/store.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "codec/fail.h"
#include "codec/names.h"
#include "system/address.h"

namespace tensorstash::daemon {
namespace {

using Request = wire::Request::OpenWriter;

void check_request(const Request& request) {
  check_name(request.name());
  check_metadata(request.metadata());
  if (!Request::Mode_IsValid(request.mode()) || request.codec() > static_cast<uint8_t>(Codec::zstd)) {
    fail(Code::invalid_argument, "the writer's mode or codec is unknown to this daemon");
  }
  if (request.length() > limits::elements) {
    fail(Code::out_of_range, "a length of {} is over the limit of {} elements", request.length(), limits::elements);
  }
  if (request.has_length() && request.mode() == Request::EXTEND) {
    fail(Code::invalid_argument, R"(mode="extend" appends, so it takes no length)");
  }
}

bool lengths_agree(const Manifest& manifest, const Request& request) {
  return manifest.has_expected_length() == request.has_length() && manifest.expected_length() == request.length();
}

void check_resumable(const Manifest& manifest, const Request& request) {
  if (lengths_agree(manifest, request)) return;
  fail(Code::invalid_argument, "{} was started with {}, and must be resumed in the same way", quote(manifest.name()),
       manifest.has_expected_length() ? fmt::format("length={}", manifest.expected_length()) : "no length");
}

/// Whether a fill that extends `sealed` has changed nothing.
bool adds_nothing(const Manifest& fill, const Manifest& sealed) {
  return fill.length() == sealed.length() && fill.metadata() == sealed.metadata() &&
         std::equal(fill.segments().begin(), fill.segments().end(), sealed.segments().begin(), sealed.segments().end(),
                    [](const auto& a, const auto& b) { return a.id() == b.id(); });
}

}  // namespace

Store::Store(Disk& disk, const Path& folder) : disk_(disk), registry_(disk, folder / versions_folder_name) {}

std::shared_ptr<Store::Slot> Store::slot_for(const std::string& name) {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<Slot> slot = slots_[name].lock();
  if (!slot) {
    slots_[name] = slot = std::make_shared<Slot>();
    slot->name = name;
  }
  return slot;
}

std::shared_ptr<Store::Writer> Store::open_writer(const Request& request, std::function<bool()> has_hung_up) {
  check_request(request);
  registry_.settle();
  auto writer = std::make_shared<Writer>();
  writer->slot_ = slot_for(request.name());
  writer->id_ = ++last_writer_;
  writer->has_hung_up_ = std::move(has_hung_up);
  Slot& slot = *writer->slot_;
  const std::lock_guard lock(slot.mutex);

  const std::shared_ptr<Version> version = choose_version(slot, request);
  writer->first_index_ = version->manifest()->length();
  if (version->manifest()->sealed()) return writer;
  guarded(slot, [&] {
    if (!slot.fill) slot.fill = std::make_unique<Fill>(disk_, version);
    slot.fill->manifest().set_codec(request.codec());
    if (request.has_metadata()) slot.fill->manifest().set_metadata(request.metadata());
    // A resumed writer is told the length, so that must be durable, even if the last save failed.
    if (request.mode() == Request::RESUME) slot.fill->commit();
  });
  writer->attached_ = true;
  slot.writers.push_back(writer);
  return writer;
}

std::shared_ptr<Version> Store::choose_version(Slot& slot, const Request& request) {
  const std::string name = quote(slot.name);
  const Request::Mode mode = request.mode();
  const bool live =
      std::any_of(slot.writers.begin(), slot.writers.end(), [](const auto& writer) { return !writer->has_hung_up_(); });
  const bool shares = request.has_length() && slot.fill && lengths_agree(slot.fill->manifest(), request);
  if (!shares && (!live || mode == Request::RESUME)) {
    if (slot.fill && mode == Request::RESUME) check_resumable(slot.fill->manifest(), request);
    take_over(slot, Error(Code::unavailable, fmt::format("another writer has taken over {}", name)));
  }

  const auto [sealed, filling] = registry_.find(slot.name);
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
  if (request.has_length() && lengths_agree(*manifest, request) && (live || manifest->flushed())) return filling;
  if (live) {
    fail(Code::already_exists, R"({} has a live writer; close it first, or take over from it with mode="resume")",
         name);
  }
  if (manifest->flushed() && mode != Request::REPLACE) {
    fail(Code::already_exists,
         R"({} is unfinished, with {} elements stored; write with mode="resume" to go on, or "replace" to start again)",
         name, manifest->length());
  }
  return start_version(slot, request, mode == Request::EXTEND);
}

std::shared_ptr<Version> Store::start_version(Slot& slot, const Request& request, bool extend) {
  end_fill(slot, std::make_exception_ptr(Error(Code::unavailable, "another writer has started the dataset again")));
  const auto [sealed, filling] = registry_.find(slot.name);
  if (filling) registry_.retire(filling);
  Manifest manifest = extend && sealed ? *sealed->manifest() : Manifest();
  manifest.set_name(slot.name);
  manifest.clear_sealed();
  manifest.clear_flushed();
  manifest.clear_expected_length();
  manifest.set_codec(request.codec());
  if (request.has_metadata()) manifest.set_metadata(request.metadata());
  if (request.has_length()) manifest.set_expected_length(request.length());
  return registry_.start(std::move(manifest), sealed.get());
}

template <typename Action>
void Store::guarded(Slot& slot, Action action) {
  try {
    action();
  } catch (const std::exception& error) {
    spdlog::error("writing {} failed: {}", quote(slot.name), error.what());
    end_fill(slot, std::current_exception());
    try {
      if (const auto filling = registry_.find(slot.name).filling) filling->trim();
    } catch (const std::exception& again) {
      spdlog::warn("{}", again.what());
    }
    throw;
  }
}

template <typename Action>
void Store::with_fill(Writer& writer, Action action) {
  Slot& slot = *writer.slot_;
  const std::lock_guard lock(slot.mutex);
  if (writer.shut_out_) std::rethrow_exception(writer.shut_out_);
  if (writer.attached_) guarded(slot, [&] { action(slot); });
}

void Store::append(Writer& writer, Frame& frame) {
  with_fill(writer, [&](Slot& slot) { slot.fill->append(writer.id_, frame); });
}

void Store::flush(Writer& writer) {
  with_fill(writer, [&](Slot& slot) {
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
    } else {
      seal(slot);
    }
  });
}

void Store::abandon(Writer& writer) {
  Slot& slot = *writer.slot_;
  const std::lock_guard lock(slot.mutex);
  if (writer.attached_) guarded(slot, [&] { leave(slot, writer); });
}

std::vector<uint64_t> Store::missing_runs(Writer& writer) {
  std::vector<uint64_t> runs;
  with_fill(writer, [&](Slot& slot) { runs = slot.fill->missing_runs(); });
  return runs;
}

void Store::commit(Slot& slot) {
  if (slot.fill->is_complete()) return seal(slot);
  slot.fill->commit();
}

void Store::seal(Slot& slot) {
  const std::shared_ptr<Version> version = slot.fill->version();
  const std::shared_ptr<Version> sealed = registry_.find(slot.name).sealed;
  if (sealed && adds_nothing(slot.fill->manifest(), *sealed->manifest())) {
    // Keeping the version's id keeps its handles and saved loader states valid.
    registry_.retire(version);
  } else {
    slot.fill->seal();
    registry_.promote(version);
    spdlog::debug("sealed {} with {} elements", quote(slot.name), version->manifest()->length());
  }
  end_fill(slot, nullptr);
}

void Store::leave(Slot& slot, Writer& writer) {
  slot.fill->leave(writer.id_);
  commit(slot);
  writer.attached_ = false;
  std::erase_if(slot.writers, [&](const auto& other) { return other.get() == &writer; });
  if (slot.writers.empty()) slot.fill.reset();
}

void Store::take_over(Slot& slot, const Error& reason) {
  for (const std::shared_ptr<Writer>& writer : std::vector(slot.writers)) {
    writer->shut_out_ = std::make_exception_ptr(reason);
    if (writer->attached_) guarded(slot, [&] { leave(slot, *writer); });
  }
}

void Store::end_fill(Slot& slot, const std::exception_ptr& reason) {
  for (const std::shared_ptr<Writer>& writer : slot.writers) {
    writer->attached_ = false;
    if (!writer->shut_out_) writer->shut_out_ = reason;
  }
  slot.writers.clear();
  slot.fill.reset();
}

void Store::remove(const std::string& name) {
  const std::shared_ptr<Slot> slot = slot_for(name);
  const std::lock_guard lock(slot->mutex);
  registry_.settle();
  registry_.retire_leaving(name);
  const auto [sealed, filling] = registry_.find(name);
  if (!sealed && !filling) registry_.fail_missing(name);
  end_fill(*slot,
           std::make_exception_ptr(Error(Code::not_found, quote(name) + " was deleted while it was being written")));
  if (filling) registry_.retire(filling);
  if (sealed) registry_.retire(sealed);
  spdlog::info("deleted {}", quote(name));
}

void Store::sync() {
  std::vector<std::shared_ptr<Slot>> slots;
  {
    const std::lock_guard lock(mutex_);
    std::erase_if(slots_, [](const auto& entry) { return entry.second.expired(); });
    for (const auto& [name, slot] : slots_) slots.push_back(slot.lock());
  }
  for (const std::shared_ptr<Slot>& slot : slots) {
    if (!slot) continue;
    const std::lock_guard lock(slot->mutex);
    try {
      if (slot->fill && slot->fill->is_dirty()) guarded(*slot, [&] { commit(*slot); });
    } catch (const std::exception&) {
      continue;  // It has been logged, and the writers will be told.
    }
  }
}

}  // namespace tensorstash::daemon
