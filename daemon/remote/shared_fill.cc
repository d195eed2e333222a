#include "daemon/remote/shared_fill.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "codec/checksum.h"
#include "codec/fail.h"
#include "daemon/access/host.h"
#include "daemon/remote/upload.h"

namespace tensorstash::daemon {
namespace {

using namespace std::chrono_literals;
using Request = SharedFill::Request;

int64_t wall_ms(Instant time) {
  return (std::chrono::system_clock::now().time_since_epoch() - (Instant::clock::now() - time)) / 1ms;
}

bool has_length(const Published& published, uint64_t length) {
  return published.manifest && published.manifest->length() == length;
}

/// Whether a writer with a length, and no launcher to say so, goes on with what several hosts have begun.
bool goes_on(Remote& remote, const Name& name, const Request& request) {
  const Registry& registry = remote.remotes().store().registry();
  if (request.mode() == Request::REPLACE || remote.caller().access_to_all_of(name.owner) != Access::manage)
    return false;
  if (registry.find({name}).filling) remote.refresh(name);
  const auto [sealed, filling] = registry.find({name});
  if (filling) return PartNote::of(*filling).has_value();
  const Location location = remote.locate(name);
  const bool is_only_here = is_kept(sealed) && sealed->id() != remote.remotes().synced(location);
  if (request.mode() != Request::RESUME || is_only_here) return false;
  bool is_begun = false;
  remote.look(true, [&](const Watch& watch) {
    const Published current = location.read(watch);
    is_begun = (!sealed && has_length(current, request.length())) ||
               !Parts(location, {{}, request.length()}, current.id()).list(watch).empty();
  });
  return is_begun;
}

}  // namespace

std::unique_ptr<SharedFill> SharedFill::of(Remote& remote, const Request& request) {
  const bool is_build = !request.build_key().empty();
  if (!request.cache_key().empty() || (is_build ? !request.has_part() : !request.has_length())) return nullptr;
  Store& store = remote.remotes().store();
  const Name name = store.name_for(remote.caller(), request.name());
  if (!request.has_part() && !goes_on(remote, name, request)) return nullptr;
  store.check_access(remote.caller(), name, Access::manage);
  if (is_build && request.part().number() >= request.part().count()) {
    fail(Code::invalid_argument, "there is no part {} of {}", request.part().number(), request.part().count());
  }
  if (request.mode() == Request::REPLACE && request.part().job().empty()) {
    fail(
        Code::invalid_argument,
        "several hosts are to replace {}, and nothing tells this run's parts from an earlier run's; set "
        "$TENSORSTASH_RUN to a name that all hosts share and no earlier run had, or initialise torch.distributed first",
        quote(name.text));
  }
  const Goal goal{request.build_key(), is_build ? request.part().count() : request.length()};
  return std::make_unique<SharedFill>(remote, name, goal, request.part());
}

SharedFill::SharedFill(const Remote& remote, const Name& name, Goal goal, wire::Request::Part part,
                       const std::string& label)
    : remote_(remote),
      store_(remote.remotes().store()),
      watch_(remote_.watch()),
      name_(name),
      part_(std::move(part)),
      job_(hash_of(bytes_of(part_.job())) + part_.count()),
      host_(hash_of(bytes_of(host_name() + remote.remotes().folder().native()))),
      marker_(Marker::for_upload(remote.locate(name), watch_, label)),
      before_(remote.locate(name).read(watch_)),
      parts_(remote.locate(name), std::move(goal), before_.id()) {}

bool SharedFill::is_own(const PartName& part) const {
  return parts_.is_build() ? part.slot == part_.number() : part.maker == host_;
}

std::shared_ptr<Store::Writer> SharedFill::open(Request request, std::function<bool()> has_hung_up, Instant arrived) {
  const bool replaces = request.mode() == Request::REPLACE;
  const Instant started = ago(arrived, request.process_age_ms());
  // By the remote's clock, which has whole seconds. It may be two too early, and is never too late.
  const int64_t started_there = marker_->now() - std::chrono::ceil<std::chrono::seconds>(marked_ - started).count();
  const bool is_damaged = !before_.manifest && !before_.tag.empty();
  if (!replaces || !is_damaged) remote_.refresh(name_, true);
  std::vector<PartName> names = parts_.list(watch_);
  if (!replaces && names.empty() && is_finished(request)) return open_finished(request, std::move(has_hung_up));

  const std::optional<PartNote> last = last_closed();
  // What this host has from before the fill was started afresh is no part of it.
  uint64_t run = replaces ? job_ : 0;
  for (size_t i = 0; run == 0 && i < names.size(); ++i) run = names[i].run;
  if (const auto filling = store_.registry().find({name_}).filling; filling && run != 0) {
    if (const auto note = PartNote::of(*filling); note && note->run != run) discard_part(store_, filling);
  }
  if (parts_.is_build()) {
    request.set_build_key(fmt::format("{} part {} of {}", request.build_key(), part_.number(), part_.count()));
  }
  // A replacement that others have begun is one here too.
  if (const auto [sealed, filling] = store_.registry().find({name_});
      !names.empty() && sealed && sealed->id() == before_.id() &&
      (!filling || (parts_.is_build() && filling->manifest()->build_key() != request.build_key()))) {
    request.set_mode(Request::REPLACE);
  }

  std::shared_ptr<Store::Writer> writer =
      store_.open_writer(remote_.caller(), request, std::move(has_hung_up), arrived);
  const Version& version = *writer->version();
  if (version.manifest()->sealed()) return writer;
  try {
    std::optional<PartNote> note = PartNote::of(version);
    const bool is_first = !note || note->remote != location().url();
    if (is_first) note = {location().url(), before_.id(), run};
    if (is_first && replaces && !parts_.is_build()) {
      const bool is_new_process = !last || last->closed_ms < wall_ms(started);
      note->is_repeated = is_new_process ? take_back(names, last, started_there) : last->replaces == before_.id();
    }
    if (is_first && replaces) remove_earlier_runs(names);
    const auto own = std::ranges::find_if(names, std::bind_front(&SharedFill::is_own, this));
    is_made_ = parts_.is_build() && own != names.end();
    if (is_made_) {
      note->sent_as = own->key;
      note->closed_ms = wall_ms(arrived);
    }
    if (is_first || is_made_) note->save(remote_.remotes().disk(), version);
  } catch (const std::exception&) {
    store_.abandon(*writer);
    throw;
  }
  return writer;
}

/// Whether the remote's dataset is to count as a sealed one on this host would, rather than be replaced.
bool SharedFill::is_finished(const Request& request) const {
  const std::shared_ptr<Version> filling = store_.registry().find({name_}).filling;
  const bool has_begun = filling && PartNote::of(*filling);
  if (!before_.manifest || (has_begun && (!parts_.is_build() || request.mode() == Request::RESUME))) return false;
  const std::string& built = before_.manifest->build_key();
  return !parts_.is_build() || built.empty() || built == request.build_key();
}

std::shared_ptr<Store::Writer> SharedFill::open_finished(const Request& request, std::function<bool()> has_hung_up) {
  const bool is_built = parts_.is_build() && before_.manifest->build_key() == request.build_key();
  if (is_built) {
    const std::shared_ptr<Version> begun = store_.registry().find({name_}).filling;
    if (begun && PartNote::of(*begun)) discard_part(store_, begun);
    remote_.adopt_build(*before_.manifest);
  }
  const auto [sealed, filling] = store_.registry().find({name_});
  const bool is_filled = request.mode() == Request::RESUME && request.has_length() &&
                         has_length(before_, request.length()) && sealed && !filling;
  if (!is_built && !is_filled) {
    fail(Code::already_exists, R"({} exists in {}; write with mode="replace" to start again)", quote(name_.text),
         quote(location().url()));
  }
  return store_.open_writer(remote_.caller(), request, std::move(has_hung_up));
}

/// The note of the part that this host has closed in this run, whether or not that has been joined.
std::optional<PartNote> SharedFill::last_closed() const {
  const auto [sealed, filling] = store_.registry().find({name_});
  for (const std::shared_ptr<Version>& version : {filling, sealed}) {
    std::optional<PartNote> note = version ? PartNote::of(*version) : std::nullopt;
    if (note && note->remote == location().url() && note->run == job_ && note->closed_ms != 0) return note;
  }
  return std::nullopt;
}

/// For a process that may be a restart within its run: removes from the remote, and from `names`, the part that it
/// makes again. Other hosts' parts stay, since they may be of this try already. Throws if the fill has been joined
/// since the process `started`, as no other host would come for another. Returns whether there was an earlier try.
bool SharedFill::take_back(std::vector<PartName>& names, const std::optional<PartNote>& last, int64_t started) {
  const auto earlier = std::ranges::partition(names, [&](const PartName& part) {
    // A host may have taken the place of one that failed.
    const bool is_made_again = is_own(part) || (part.seat == seat() && part.modified < started);
    return part.run != job_ || !is_made_again;
  });
  if (earlier.empty() && !last) return false;
  Parts::remove(location(), {earlier.begin(), earlier.end()}, watch_);
  // A joiner may have read them already.
  while (!earlier.empty() && !marker_->others(Marker::Kind::join, watch_).empty()) watch_.sleep(500ms);
  names.erase(earlier.begin(), earlier.end());
  const Published current = location().read(watch_);
  const bool is_joined = current.manifest && (current.id() != before_.id() || (last && current.id() != last->replaces));
  if (is_joined && current.manifest->modified() >= started) {
    fail(Code::already_exists,
         "{} has just been finished in {} with this host's part from before a restart; run the job again on all hosts",
         quote(name_.text), quote(location().url()));
  }
  return true;
}

/// Removes from the remote, and from `names`, the parts that this run cannot have made.
void SharedFill::remove_earlier_runs(std::vector<PartName>& names) {
  const auto is_anyone_waiting = [&] {
    return std::ranges::any_of(marker_->others(Marker::Kind::upload, watch_),
                               [](const std::string& label) { return label.starts_with(waiting_label); });
  };
  // A build, or a process, that starts over keeps its job. But no try makes a part twice, and a build's hosts wait for
  // each other.
  bool all_are_earlier =
      std::ranges::any_of(names, [&](const PartName& part) { return is_own(part) && part.run == job_; });
  if (!all_are_earlier && parts_.is_build() && std::ranges::count(names, job_, &PartName::run) > 0 &&
      !is_anyone_waiting()) {
    // A host may be just about to.
    watch_.sleep(2s);
    all_are_earlier = !is_anyone_waiting();
  }
  const auto earlier =
      std::ranges::partition(names, [&](const PartName& part) { return !all_are_earlier && part.run == job_; });
  Parts::remove(location(), {earlier.begin(), earlier.end()}, watch_);
  names.erase(earlier.begin(), earlier.end());
}

std::vector<uint64_t> SharedFill::missing_runs(Store::Writer& writer) {
  std::vector<uint64_t> missing_here = store_.missing_runs(writer);
  if (missing_here.empty()) return missing_here;
  IndexSet present;
  const auto add = [&](size_t /*number*/, const Part& part) {
    for (int segment = 0; segment < part.manifest.segments_size(); ++segment) {
      part.for_each_record(segment, [&](uint64_t index, uint64_t /*head*/) { present.insert(index); });
    }
  };
  while (!parts_.for_each(Parts::fullest(parts_.list(watch_)), watch_, add)) present = {};
  const std::optional<PartNote> note = PartNote::of(*writer.version());
  if (note && note->is_joined(*writer.version(), location().read(watch_))) return {};
  std::vector<uint64_t> runs;
  for (size_t i = 0; i < missing_here.size(); i += 2) {
    for (uint64_t index = missing_here[i]; index < missing_here[i] + missing_here[i + 1]; ++index) {
      if (present.contains(index)) continue;
      if (runs.empty() || runs[runs.size() - 2] + runs.back() != index) runs.insert(runs.end(), {index, 0});
      ++runs.back();
    }
  }
  return runs;
}

void SharedFill::close(Store::Writer& writer) {
  Version& version = *writer.version();
  const Version::Hold hold = version.hold();
  parts_.is_build() ? store_.close_part(writer) : store_.close(writer);
  const Remotes::Turn turn(remote_.remotes(), name_, watch_);
  const std::optional<PartNote> note = PartNote::of(version);
  if (!note) return;
  if (marker_->has_lapsed()) marker_ = Marker::for_upload(location(), watch_);
  const bool is_whole = version.manifest()->sealed();
  if (note->replaces == before_.id() && location().read(watch_).id() == before_.id()) {
    is_whole ? publish_whole(version) : send_part(version, *note);
  }
  if (is_whole) PartNote::remove(remote_.remotes().disk(), version);
  const Published current = location().read(watch_);
  if (current.id() != note->replaces && !note->is_joined(version, current)) fail_overtaken();
  remote_.refresh(name_, true);
}

/// For when this host has put every element itself. Another may have done the same.
void SharedFill::publish_whole(Version& version) try {
  remote_.publish(version, before_, false);
  Parts::remove(location(), parts_.list(watch_), watch_);
} catch (const Error& error) {
  if (error.code() != Code::already_exists) throw;
}

void SharedFill::send_part(Version& version, PartNote note) {
  std::optional<Part> part;
  store_.with_place({name_}, [&](const Registry::Versions& now, bool has_writer) {
    // Otherwise the last of this host's writers does it.
    if (now.filling.get() == &version && !has_writer) part = Part::of(version);
    // That shuts out any writer that has died, so no segment changes once it is sent.
    return part.has_value();
  });
  if (!part) return;
  const uint64_t own = hash_of(bytes_of(version.id()));
  const uint64_t elements = part->manifest.length();
  if (parts_.is_build() || elements > 0) {
    Uploader(location(), store_.counters(), watch_).send(version, part->manifest, index_piece_count(part->manifest));
    note.sent_as = parts_.add(parts_.is_build() ? PartName{part_.number(), elements, note.run, own}
                                                : PartName{own, elements, note.run, host_, seat()},
                              *part, watch_);
  }
  note.closed_ms = wall_ms(Instant::clock::now());
  note.save(remote_.remotes().disk(), version);
  join_if_complete();
}

void SharedFill::fail_overtaken() const {
  fail(Code::already_exists, R"({} was replaced or deleted in {} while hosts were filling it; run the job again)",
       quote(name_.text), quote(location().url()));
}

}  // namespace tensorstash::daemon
