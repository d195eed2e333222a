#include "daemon/remote/shared_fill.h"

#include <spdlog/spdlog.h>
#include <sys/utsname.h>

#include <algorithm>

#include "codec/checksum.h"
#include "codec/fail.h"
#include "daemon/remote/upload.h"

namespace tensorstash::daemon {
namespace {

using namespace std::chrono_literals;

constexpr auto brief_patience = 2s;
constexpr std::chrono::milliseconds poll_min = 50ms;
constexpr std::chrono::milliseconds poll_max = 5s;

uint64_t hash_of_host(const Path& folder) {
  utsname names{};
  ::uname(&names);
  return hash_of(bytes_of(names.nodename + folder.native()));
}

/// Grows by a quarter, so that a wait ends soon after it could, and a long one costs few requests.
std::chrono::milliseconds longer(std::chrono::milliseconds pause) { return std::min(pause + pause / 4, poll_max); }

}  // namespace

std::unique_ptr<SharedFill> SharedFill::of(const Remote& remote, const Request& request) {
  const bool is_build = !request.build_key().empty();
  if (!request.cache_key().empty() || (is_build ? !request.has_part() : !request.has_length())) return nullptr;
  Store& store = remote.remotes().store();
  const Name name = store.name_for(remote.caller(), request.name());
  if (!request.has_part() && remote.caller().access_to_all_of(name.owner) != Access::manage) return nullptr;
  store.check_access(remote.caller(), name, Access::manage);
  const Location location = remote.locate(name);
  if (is_build && request.part().number() >= request.part().count()) {
    fail(Code::invalid_argument, "there is no part {} of {}", request.part().number(), request.part().count());
  }
  Parts parts =
      is_build ? Parts(location, request.build_key(), request.part().count()) : Parts(location, request.length());
  if (!request.has_part()) {
    // A part is being made again, with no launcher to say so.
    const std::shared_ptr<Version> filling = store.registry().find({name}).filling;
    if (request.mode() == Request::REPLACE || (filling && !PartNote::of(*filling))) return nullptr;
    try {
      if (!filling && (remote.remotes().was_just_down(location.url()) ||
                       parts.list(remote.watch().with_patience(brief_patience)).empty())) {
        return nullptr;
      }
    } catch (const Error&) {
      remote.remotes().note_down(location.url());
      return nullptr;
    }
  }
  return std::make_unique<SharedFill>(remote, name, std::move(parts), request.part());
}

SharedFill::SharedFill(const Remote& remote, const Name& name, Parts parts, wire::Request::Part part)
    : remote_(remote),
      store_(remote.remotes().store()),
      watch_(remote_.watch()),
      name_(name),
      parts_(std::move(parts)),
      part_(std::move(part)),
      job_(hash_of(bytes_of(part_.job()))),
      host_(hash_of_host(remote.remotes().folder())),
      marker_(Marker::for_upload(parts_.location(), watch_)) {}

std::shared_ptr<Store::Writer> SharedFill::open(Request request, std::function<bool()> has_hung_up) {
  const bool replaces = request.mode() == Request::REPLACE;
  const Published current = replaces ? parts_.location().read(watch_) : parts_.location().read_sound(watch_);
  // From here on the remote's dataset counts as this host's would.
  const bool is_built = current.manifest && parts_.is_build() && current.manifest->build_key() == request.build_key();
  if (is_built && !replaces) await(request.build_key());
  remote_.refresh(name_);
  if (current.manifest && !replaces && !is_built && (!parts_.is_build() || current.manifest->build_key().empty()) &&
      !(request.mode() == Request::RESUME && current.manifest->length() == request.length()) &&
      parts_.list(watch_).empty()) {
    fail(Code::already_exists, R"({} exists in {}; write with mode="replace" to start again)", quote(name_.text),
         quote(parts_.location().url()));
  }
  if (parts_.is_build() && (replaces || !is_built)) {
    request.set_build_key(fmt::format("{} part {} of {}", request.build_key(), part_.number(), part_.count()));
  }
  const std::vector<PartName> names = parts_.list(watch_);
  // A replacement that other hosts have begun is joined, though the name has a sealed version.
  if (const auto here = store_.registry().find({name_});
      !parts_.is_build() && !names.empty() && here.sealed && !here.filling && request.mode() == Request::RESUME) {
    request.set_mode(Request::REPLACE);
  }
  std::shared_ptr<Store::Writer> writer = store_.open_writer(remote_.caller(), request, std::move(has_hung_up));
  const Version& version = *writer->version();
  if (version.manifest()->sealed()) return writer;
  try {
    const auto is_own = [&](const PartName& part) {
      return parts_.is_build() ? part.slot == part_.number() : part.host == host_;
    };
    if (!PartNote::of(version)) {
      // Parts that this run cannot have made are an earlier one's.
      const auto is_stale = [&](const PartName& part) { return is_own(part) || part.job != job_; };
      if (replaces && std::ranges::any_of(names, is_stale)) parts_.remove_all(watch_);
      if (parts_.is_build()) parts_.remove_other_builds(job_, part_.number(), watch_);
      PartNote{current.id()}.save(remote_.remotes().disk(), version);
    }
    is_made_ = parts_.is_build() && !replaces && std::ranges::any_of(names, is_own);
  } catch (const std::exception&) {
    store_.abandon(*writer);
    throw;
  }
  return writer;
}

uint64_t SharedFill::slot_of(const Version& version) const {
  return parts_.is_build() ? part_.number() : hash_of(bytes_of(version.id()));
}

std::vector<uint64_t> SharedFill::missing_runs(Store::Writer& writer) {
  const std::vector<uint64_t> missing_here = store_.missing_runs(writer);
  if (missing_here.empty()) return missing_here;
  IndexSet present;
  const auto add = [&](size_t /*number*/, const Part& part) {
    for (int segment = 0; segment < part.manifest.segments_size(); ++segment) {
      part.for_each_record(segment, [&](uint64_t index, uint64_t /*head*/) { present.insert(index); });
    }
  };
  while (!parts_.for_each(parts_.list(watch_), watch_, add)) present = {};
  const Published current = parts_.location().read(watch_);
  if (current.manifest && PartNote::is_joined(*writer.version(), *current.manifest)) return {};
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
  if (!PartNote::of(version)) return;
  const Published current = parts_.location().read(watch_);
  if (version.manifest()->sealed()) {
    // This host has put every element itself.
    if (current.id() != version.id()) remote_.publish(version, current, false);
    return parts_.remove_all(watch_);
  }
  std::optional<Part> part;
  store_.with_place({name_}, [&](const Registry::Versions& now, bool has_writer) {
    // Otherwise the last of this host's writers does it.
    if (now.filling.get() == &version && !has_writer) part = Part::of(version);
    return false;
  });
  if (!part) return;
  if (!current.manifest || !PartNote::is_joined(version, *current.manifest)) {
    Uploader(parts_.location(), store_.counters(), watch_)
        .send(version, part->manifest, index_piece_count(part->manifest), false);
    parts_.add({slot_of(version), part->manifest.length(), job_, host_}, *part, watch_);
    join_if_complete();
  }
  remote_.refresh(name_);
}

void SharedFill::join_if_complete() {
  for (auto pause = poll_min; parts_.offered(parts_.list(watch_)) >= parts_.needed();
       watch_.sleep(pause = longer(pause))) {
    Marker turn(parts_.location(), Marker::Kind::join, watch_);
    if (!turn.others(Marker::Kind::join, watch_).empty()) {
      // At random, in case the other host is giving way too.
      pause += std::chrono::milliseconds(hash_of(bytes_of(turn.key())) % pause.count());
      continue;
    }
    const Published current = parts_.location().read(watch_);
    const std::vector<PartName> names = parts_.list(watch_);
    if (names.empty() || parts_.offered(names) < parts_.needed()) return;
    std::optional<Manifest> manifest = parts_.join(names, store_.counters(), watch_);
    if (!manifest) return;
    if (current.manifest) *manifest->mutable_grants() = current.manifest->grants();
    if (!parts_.location().publish(*manifest, current, watch_)) continue;
    spdlog::info("joined {} parts of {}", names.size(), quote(name_.text));
    return parts_.remove_all(watch_);
  }
}

void SharedFill::await(const std::string& build_key) {
  const Location& location = parts_.location();
  const std::optional<std::string> first_tag = location.objects().tag_of(location.manifest_key(), watch_.attempt());
  for (auto pause = poll_min; true; watch_.sleep(pause = longer(pause))) {
    const std::vector<PartName> names = parts_.list(watch_);
    watch_.show(parts_.offered(names), parts_.needed());
    const bool has_own = std::ranges::count(names, part_.number(), &PartName::slot) > 0;
    if (!has_own || location.objects().tag_of(location.manifest_key(), watch_.attempt()) != first_tag) {
      const std::optional<Manifest> manifest = location.read_sound(watch_).manifest;
      if (manifest && manifest->build_key() == build_key) {
        const auto is_outdated = [&](const Registry::Versions& now, bool has_writer) {
          return !has_writer &&
                 !(now.sealed && now.sealed->id() == manifest->id() && !now.sealed->manifest()->has_copy());
        };
        remote_.install(*manifest, is_outdated);
        return;
      }
      if (!has_own)
        fail(Code::not_found, "this host's part of {} has been deleted from {}; build it again", quote(name_.text),
             quote(location.url()));
    }
    if (parts_.offered(names) >= parts_.needed()) {
      join_if_complete();
      pause = {};
    } else if (pause == poll_max && parts_.has_other_build(job_, watch_)) {
      fail(Code::invalid_argument,
           "another host of this job has built {} from another function or other inputs; make them the same, or give "
           "each host the same version=",
           quote(name_.text));
    }
    pause = std::max(pause, poll_min / 2);
  }
}

}  // namespace tensorstash::daemon
