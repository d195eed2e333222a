#include "tests/store/promises.h"

#include <algorithm>
#include <set>

#include "daemon/store/ids.h"

namespace tensorstash::test {
namespace {

bool includes(const Elements& all, const Elements& some) {
  return std::ranges::all_of(some, [&](const auto& entry) {
    const auto found = all.find(entry.first);
    return found != all.end() && found->second == entry.second;
  });
}

bool allows(const State& state, const State& seen) {
  if (!state.fill) return !seen.fill && seen.sealed == state.sealed;
  // Any commit seals a fill that has every index.
  if (!seen.fill) return state.fill->is_complete() && seen.sealed == state.fill->written;
  return seen.sealed == state.sealed && seen.fill->length == state.fill->length &&
         includes(seen.fill->written, state.fill->flushed) && includes(state.fill->written, seen.fill->written);
}

std::string describe_state(const State& state) {
  return fmt::format(
      "({} sealed, {} filling)", state.sealed ? std::to_string(state.sealed->size()) : "none",
      state.fill ? fmt::format("{}-{}", state.fill->flushed.size(), state.fill->written.size()) : "none");
}

Elements read_whole(Version& version) {
  Elements elements = read_all(version);
  if (elements.size() != version.manifest()->length()) {
    throw BrokenPromise(fmt::format("{} counts {} elements, but {} can be read", version.manifest()->name(),
                                    version.manifest()->length(), elements.size()));
  }
  return elements;
}

}  // namespace

State observe(OpenStore& open, const std::string& name, const std::vector<State>& allowed) {
  const auto [sealed, filling] = open.find(name);
  State seen;
  if (sealed) seen.sealed = read_whole(*sealed);
  if (filling) {
    const Elements elements = read_whole(*filling);
    seen.fill = {elements, elements};
    if (filling->manifest()->has_expected_length()) seen.fill->length = filling->manifest()->expected_length();
  }
  std::string choices;
  for (const State& state : allowed) {
    if (allows(state, seen)) return seen;
    choices += describe_state(state);
  }
  throw BrokenPromise(fmt::format("{} is {}, and none of {}", name, describe_state(seen), choices));
}

void check_tidy(OpenStore& open, const Path& folder) {
  std::set<Path> owned = {folder / "format", folder / "lock", folder / "versions"};
  for (const auto& version : open.store.registry().all()) {
    const Path home = version->folder();
    owned.insert({home, home / "manifest", home / "manifest.copy", home / "index"});
    const auto manifest = version->manifest();
    for (const daemon::Manifest::Segment& segment : manifest->segments()) {
      const Path& path = *owned.insert(home / daemon::segment_file_name(segment.id())).first;
      if (std::filesystem::file_size(path) != daemon::size_on_disk(segment)) {
        throw BrokenPromise(path.string() + " has the wrong size");
      }
    }
    for (const std::string& problem : version->check_files()) throw BrokenPromise(problem);
  }
  for (const Path& path : std::filesystem::recursive_directory_iterator(folder)) {
    if (!owned.contains(path)) throw BrokenPromise(path.string() + " is an orphan");
  }
}

}  // namespace tensorstash::test
