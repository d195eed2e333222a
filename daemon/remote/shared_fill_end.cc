// How a shared fill ends: one host joins the parts, and those of a build wait for that.

#include <spdlog/spdlog.h>

#include <algorithm>

#include "codec/checksum.h"
#include "codec/fail.h"
#include "daemon/remote/shared_fill.h"

namespace tensorstash::daemon {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::milliseconds poll_min = 50ms;
constexpr std::chrono::milliseconds poll_max = 5s;

/// Grows by a quarter, so that a wait ends soon after it could, and a long one costs few requests.
std::chrono::milliseconds longer(std::chrono::milliseconds pause) { return std::min(pause + pause / 4, poll_max); }

std::string waiting_in(const wire::Request::Part& part) {
  return fmt::format("{}{:016x}-{}-", SharedFill::waiting_label, hash_of(bytes_of(part.job())), part.count());
}

std::string waiting_for(const std::string& build_key, const wire::Request::Part& part) {
  return fmt::format("{}{:016x}-", waiting_in(part), hash_of(bytes_of(build_key)));
}

}  // namespace

/// Hosts take turns only to save work, since publishing is conditional.
void SharedFill::join_if_complete() {
  const auto is_complete = [&](const auto& names) {
    return !names.empty() && parts_.offered(names) >= parts_.goal().size;
  };
  for (auto pause = poll_min; is_complete(parts_.list(watch_)); watch_.sleep(pause = longer(pause))) {
    if (!marker_->others(Marker::Kind::join, watch_).empty()) continue;
    Marker turn(location(), Marker::Kind::join, watch_);
    const auto comes_first = [&](const std::string& other) { return other < turn.label(); };
    if (std::ranges::any_of(turn.others(Marker::Kind::join, watch_), comes_first)) continue;
    const std::vector<PartName> names = Parts::fullest(parts_.list(watch_));
    Published current = location().read(watch_);
    if (!is_complete(names) || current.id() != before_.id()) return;
    std::optional<Manifest> manifest = parts_.join(names, store_.counters(), watch_);
    if (!manifest) return;
    // Other hosts compare it with the remote's clock.
    manifest->set_modified(turn.now());
    for (; current.id() == before_.id(); current = location().read(watch_)) {
      if (current.manifest) *manifest->mutable_grants() = current.manifest->grants();
      if (!location().publish(*manifest, current, watch_)) continue;
      spdlog::info("joined {} parts of {}", names.size(), quote(name_.text));
      return Parts::remove(location(), parts_.list(watch_), watch_);
    }
    return;
  }
}

void SharedFill::await(const Remote& remote, const Name& name, const std::string& build_key,
                       const wire::Request::Part& part) {
  remote.remotes().store().check_access(remote.caller(), name, Access::manage);
  SharedFill fill(remote, name, {build_key, part.count()}, part, waiting_for(build_key, part));
  fill.await_others();
  const Published current = fill.location().read_sound(fill.watch_);
  const std::shared_ptr<Version> filling = fill.store_.registry().find({name}).filling;
  const std::optional<PartNote> note = filling ? PartNote::of(*filling) : std::nullopt;
  const bool is_still_a_part = note && !note->sent_as.empty() && note->replaces == current.id();
  if (!current.manifest || current.manifest->build_key() != build_key || is_still_a_part) {
    if (current.id() != fill.before_.id()) fill.fail_overtaken();
    fail(Code::not_found, "this host's part of {} has been deleted from {}; run the job again", quote(name.text),
         quote(fill.location().url()));
  }
  fill.remote_.adopt_build(*current.manifest);
}

/// Until the fill is over, or no longer has this host's part.
void SharedFill::await_others() {
  const auto is_as_before = [&] {
    return location().objects().tag_of(location().manifest_key(), watch_.attempt()).value_or("") == before_.tag ||
           location().read(watch_).id() == before_.id();
  };
  for (auto pause = poll_min; is_as_before(); watch_.sleep(pause = longer(pause))) {
    const std::vector<PartName> names = parts_.list(watch_);
    if (std::ranges::none_of(names, std::bind_front(&SharedFill::is_own, this))) return;
    watch_.show(parts_.offered(names), parts_.goal().size);
    if (parts_.offered(names) < parts_.goal().size) {
      check_others_agree();
    } else {
      join_if_complete();
      pause = poll_min;
    }
  }
}

void SharedFill::check_others_agree() {
  const auto differs = [&](const std::string& label) {
    return label.starts_with(waiting_in(part_)) && !label.starts_with(waiting_for(parts_.goal().build_key, part_));
  };
  if (std::ranges::none_of(marker_->others(Marker::Kind::upload, watch_), differs)) return;
  // So that the other sees this host's marker too.
  watch_.sleep(poll_max + 1s);
  fail(Code::invalid_argument,
       "another host of this job has built {} from another function or other inputs; make them the same, or give each "
       "host the same version=",
       quote(name_.text));
}

}  // namespace tensorstash::daemon
