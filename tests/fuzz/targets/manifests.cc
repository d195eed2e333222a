// Input: a manifest, which takes the place of the real one in a small store. The store must open, and give the
// original elements or DataLoss; then the dataset is resumed and deleted.
#include <set>

#include "tests/fuzz/targets/targets.h"
#include "tests/store/support/rig.h"

namespace tensorstash::fuzz {
namespace {

using namespace test;

constexpr uint64_t length = 6;
/// Reading takes time in step with the length, rightly.
constexpr uint64_t read_length_max = 64;

/// The files of two of the format fixture's datasets, since a corpus needs segment ids that never change.
struct Sample {
  Files files;
  std::vector<std::string> manifests;
  std::set<std::string> definitions;
};

const Sample& sample() {
  static const Sample loaded = [] {
    Sample found;
    const Path home = Path("versions") / std::string(32, '0');
    for (const Path& folder : std::filesystem::directory_iterator(TENSORSTASH_TESTS_FOLDER "/store/fixture/versions")) {
      const daemon::Manifest manifest = daemon::load_manifest(folder).manifest.value();
      if (manifest.name() != "put" && manifest.name() != "extended") continue;
      for (const daemon::Manifest::Segment& segment : manifest.segments())
        found.definitions.insert(segment.definitions());
      found.manifests.push_back(read_file(folder / "manifest"));
      for (const auto& [path, content] : files_in(folder)) {
        if (path.extension() == ".segment") found.files[home / path] = content;
      }
    }
    return found;
  }();
  return loaded;
}

bool check_summary(Bytes bytes) {
  Summary summary;
  if (!survives([&] { summary = Summary::parse(bytes); })) return false;
  summary.merge(Summary(summary));
  summary.for_each_field([](const std::string&, const Summary&) {});
  Buffer serialized;
  summary.serialize(serialized);
  require(Summary::parse(serialized.bytes()).elements == summary.elements, "a summary has changed");
  return true;
}

bool check_store(Bytes input, const daemon::Manifest& manifest) {
  Files files = sample().files;
  const Path home = files.begin()->first.parent_path();
  files[home / "manifest"] = text_of(input);
  const TempFolder folder;
  write_files(folder.path(), files);
  Disk disk;
  OpenStore open(disk, folder.path());
  const auto version = open.store.registry().all().at(0);
  const Elements originals = small_elements(0, length);
  const Elements found = read_all(*version);
  // A manifest holds an unclosed segment's definitions, and with no checksums, other ones rightly give other elements.
  const bool redefines = std::any_of(
      manifest.segments().begin(), manifest.segments().end(),
      [](const daemon::Manifest::Segment& segment) { return !sample().definitions.contains(segment.definitions()); });
  for (const auto& [index, element] : found) {
    require(redefines || (originals.contains(index) && originals.at(index) == element), "an element has changed");
  }
  const bool sound = version->check_files().empty() && found.size() == manifest.length();
  const std::string refusal = error_of([&] {
    const auto expected = manifest.has_expected_length() ? std::optional(manifest.expected_length()) : std::nullopt;
    Writer writer(open.store, request_for(manifest.name(), Request::RESUME, expected));
    if (!expected) writer.put(small_elements(writer.first_index(), writer.first_index() + 1));
    writer.close();
  });
  open.store.remove(daemon::Caller::daemon(), manifest.name());
  require(std::filesystem::is_empty(folder.path() / "versions"), "a delete has left files behind");
  return sound && refusal.empty();
}

bool run(Bytes input) {
  std::optional<daemon::Manifest> manifest;
  const std::string refusal = error_of([&] { manifest = daemon::parse_manifest(input); });
  require(refusal.empty() || refusal.starts_with("Unimplemented"), "parsing a manifest has thrown");
  if (!manifest) return false;
  const bool has_sound_summary = check_summary(bytes_of(manifest->summary()));
  return daemon::index_length(*manifest) <= read_length_max && check_store(input, *manifest) && has_sound_summary;
}

std::vector<std::string> seeds() { return sample().manifests; }

}  // namespace

const Target manifests = {"manifests", run, seeds};

}  // namespace tensorstash::fuzz
