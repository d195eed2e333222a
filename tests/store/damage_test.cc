// Damages a small store in every way in turn. What each element occupies is worked out from the sound files.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <set>

#include "tests/store/support/planned_samples.h"
#include "tests/store/support/rig.h"

namespace tensorstash::test {
namespace {

using Indices = std::set<uint64_t>;
using testing::IsEmpty;

/// The bytes of one record or chunk.
struct Piece {
  uint64_t index = 0;
  size_t begin = 0;
  size_t end = 0;
};

std::vector<Piece> pieces_in(const std::string& segment, uint64_t records_end) {
  std::vector<Piece> pieces;
  size_t owned = 0;
  for (size_t offset = segment_header_bytes; offset < records_end;) {
    const Entry entry = Entry::at(bytes_of(segment).subspan(offset)).value();
    if (entry.type != EntryType::definition) pieces.push_back({0, offset, offset + entry.whole.size()});
    for (; entry.type == EntryType::record && owned < pieces.size(); ++owned) {
      pieces[owned].index = ByteReader(entry.body).varint();
    }
    offset += entry.whole.size();
  }
  return pieces;
}

struct Sample {
  Elements elements;
  Files files;
  std::map<Path, std::vector<Piece>> pieces;
  Path index_file;
};

void put_every_kind(Writer& writer, Elements& all) {
  const PlannedSample table = planned_samples(4, 5).back();
  const auto add = [&](const Element& element) { return Elements{*all.emplace(all.size(), element).first}; };
  writer.put(add(small_element(all.size())));
  writer.put(add(large_element(all.size())));
  for (int i = 0; i < 3; ++i) writer.put(add(small_element(all.size())));
  const auto [index, element] = *add(large_element(all.size())).begin();
  writer.put_in_pieces(index, element);
  for (int i = 0; i < 2; ++i) writer.send(frame_of(add(dict_of({{"table", table.leaf}}))), &table.plan);
}

/// One dataset, with a segment that was never closed and one that was.
Sample make_sample(bool sealed) {
  Sample sample;
  const TempFolder folder;
  SwitchedDisk disk;
  for (const bool last : {false, true}) {
    disk.down = false;
    OpenStore open(disk, folder.path());
    Request request = request_for("d", Request::RESUME);
    request.set_codec(static_cast<uint32_t>(last ? Codec::snappy : Codec::zstd));
    Writer writer(open.store, request);
    put_every_kind(writer, sample.elements);
    last&& sealed ? writer.close() : writer.flush();
    disk.down = !last;
  }
  sample.files = files_in(folder.path());
  const auto version = OpenStore(disk, folder.path()).store.registry().all().at(0);
  const Path home = version->folder().lexically_relative(folder.path());
  const auto manifest = version->manifest();
  for (const daemon::Manifest::Segment& segment : manifest->segments()) {
    const Path path = home / fmt::format("{:016x}.segment", segment.id());
    sample.pieces[path] = pieces_in(sample.files.at(path), segment.records_end());
  }
  sample.index_file = home / "index";
  return sample;
}

enum class Setting : uint8_t { sealed, sealed_without_index, filling };

class Damage : public testing::TestWithParam<Setting> {
 protected:
  void SetUp() override {
    if (GetParam() == Setting::sealed_without_index) sample_.files.erase(sample_.index_file);
  }
  void TearDown() override { fmt::print("{} trials on {} files\n", trials_, sample_.files.size()); }

  Indices touched(const Path& path, size_t begin, size_t end) {
    Indices indices;
    for (const Piece& piece : sample_.pieces[path]) {
      if (piece.begin < end && begin < piece.end) indices.insert(piece.index);
    }
    return indices;
  }

  /// Opens the store with `path` changed or deleted, and returns the elements that are lost.
  /// With none lost, the damage must have been mended or reported, if it `must_show`.
  Indices lost_with(const Path& path, const std::optional<std::string>& content, bool must_show = true) {
    ++trials_;
    const TempFolder folder;
    write_files(folder.path(), sample_.files);
    const Path damaged = folder.path() / path;
    if (content) {
      write_file(damaged, *content);
    } else {
      std::filesystem::remove(damaged);
    }

    Disk disk;
    OpenStore open(disk, folder.path());
    const auto version = open.store.registry().all().at(0);
    EXPECT_EQ(version->manifest()->length(), sample_.elements.size());
    EXPECT_EQ(version->manifest()->sealed(), GetParam() != Setting::filling);
    const Elements found = read_all(*version);
    Indices lost;
    for (const auto& [index, element] : sample_.elements) {
      if (!found.contains(index)) lost.insert(index);
      EXPECT_TRUE(!found.contains(index) || found.at(index) == element) << "element " << index << " has changed";
    }
    const bool reported = !version->check_files().empty();
    if (must_show && lost.empty() && !reported) {
      // A manifest is mended by saving its next generation.
      const bool renewed = path.stem() == "manifest" &&
                           read_file(damaged) == read_file(damaged.parent_path() / "manifest") &&
                           daemon::parse_manifest(bytes_of(read_file(damaged)));
      // The format file is made afresh, with another id.
      const bool remade = path == "format" && unwrap_file(bytes_of(read_file(damaged)));
      EXPECT_TRUE(renewed || remade || path == "lock" || read_file(damaged) == sample_.files.at(path))
          << "nothing noticed it";
    }
    return lost;
  }

  Sample sample_ = make_sample(GetParam() != Setting::filling);
  uint64_t trials_ = 0;
};

TEST_P(Damage, AFlipCostsOnlyItsElement) {
  for (const auto& [path, sound] : sample_.files) {
    for (size_t offset = 0; offset < sound.size() && !HasFailure(); ++offset) {
      const uint64_t draw = noise(offset * 3 + static_cast<uint64_t>(GetParam()));
      std::vector<unsigned> masks = {1, 2, 4, 8, 16, 32, 64, 128, 255};
      if (!soaking()) masks = std::vector(draw / 9 % 2, masks[draw % 9]);
      for (const unsigned mask : masks) {
        SCOPED_TRACE(fmt::format("{}: byte {} ^ {}", path.native(), offset, mask));
        std::string content = sound;
        content[offset] = static_cast<char>(content[offset] ^ mask);
        EXPECT_EQ(lost_with(path, content), touched(path, offset, offset + 1));
      }
    }
  }
}

TEST_P(Damage, ACutCostsOnlyWhatLayBehindIt) {
  for (const auto& [path, sound] : sample_.files) {
    for (size_t size = 0; size < sound.size() && !HasFailure(); size += soaking() ? 1 : 1 + noise(size) % 9) {
      SCOPED_TRACE(fmt::format("{} cut to {}", path.native(), size));
      EXPECT_EQ(lost_with(path, sound.substr(0, size)), touched(path, size, sound.size()));
    }
  }
}

TEST_P(Damage, ARunOfZerosOrNoiseCostsOnlyWhatItCovers) {
  for (const auto& [path, sound] : sample_.files) {
    for (size_t begin = 0; begin < sound.size() && !HasFailure(); begin += soaking() ? 1 : 11) {
      std::string content = sound;
      Indices changed;
      for (size_t i = begin; i < std::min(sound.size(), begin + 40); ++i) {
        content[i] = static_cast<char>(begin % 2 == 0 ? 0 : noise(begin * i));
        if (content[i] != sound[i]) changed.merge(touched(path, i, i + 1));
      }
      SCOPED_TRACE(fmt::format("{} from {}", path.native(), begin));
      EXPECT_EQ(lost_with(path, content), changed);
    }
  }
}

TEST_P(Damage, ADeletedFileCostsOnlyItsElements) {
  for (const auto& [path, sound] : sample_.files) {
    EXPECT_EQ(lost_with(path, std::nullopt), touched(path, 0, sound.size())) << path;
  }
}

TEST_P(Damage, RecordsAndChunksThatChangePlacesAreNeverMistaken) {
  for (const auto& [path, pieces] : Sample(sample_).pieces) {
    const std::string& sound = sample_.files.at(path);
    const auto between = [&](size_t begin, size_t end) { return sound.substr(begin, end - begin); };
    for (auto a = pieces.begin(); a != pieces.end(); ++a) {
      for (auto b = a + 1; b != pieces.end(); ++b) {
        const std::string content = between(0, a->begin) + between(b->begin, b->end) + between(a->end, b->begin) +
                                    between(a->begin, a->end) + sound.substr(b->end);
        // A scan finds small records wherever they lie, and then nothing is amiss.
        EXPECT_THAT(lost_with(path, content, false), testing::IsSubsetOf(touched(path, a->begin, b->end)));
      }
    }
  }
}

TEST_P(Damage, AFileInAnothersPlaceCostsOnlyTheElementsThatWereThere) {
  for (const auto& [path, sound] : sample_.files) {
    for (const auto& [other, content] : sample_.files) {
      if (content == sound) continue;
      SCOPED_TRACE(fmt::format("{} in place of {}", other.native(), path.native()));
      EXPECT_EQ(lost_with(path, content, path != "format"), touched(path, 0, sound.size()));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Everywhere, Damage,
                         testing::Values(Setting::sealed, Setting::sealed_without_index, Setting::filling));

TEST(DamagedManifests, AreReportedAndTheirFilesLeftAlone) {
  Sample sample = make_sample(true);
  for (auto& [path, content] : sample.files) {
    if (path.stem() == "manifest") content[20] ^= 1;
  }
  const TempFolder folder;
  write_files(folder.path(), sample.files);
  Disk disk;
  {
    OpenStore open(disk, folder.path());
    EXPECT_THAT(open.store.registry().all(), IsEmpty());
    EXPECT_EQ(open.store.registry().unreadable().size(), 1);
    EXPECT_THAT(error_of([&] { open.store.remove(daemon::Caller::daemon(), "d"); }),
                testing::HasSubstr("manifests are damaged"));
  }
  EXPECT_EQ(files_in(folder.path()), sample.files);
}

/// The indices that a scan finds.
Indices scanned(const Buffer& segment) {
  Indices indices;
  Buffer definitions;
  scan_segment(
      segment.bytes(), 1, [&](uint64_t index, uint64_t /*head*/) { indices.insert(index); }, definitions);
  return indices;
}

size_t put_entry(EntryType type, uint8_t first_byte, size_t body_bytes, Buffer& out) {
  const size_t start = begin_entry(out);
  std::memset(out.extend(body_bytes), first_byte, body_bytes);
  finish_entry(out, start, type, 1);
  return start;
}

TEST(Scan, IsNotLedPastSoundRecordsByADamagedLength) {
  Buffer segment;
  put_segment_header(1, segment);
  const size_t first = put_entry(EntryType::record, 0, 3, segment);
  for (const uint8_t index : {1, 2, 3}) put_entry(EntryType::record, index, 3, segment);
  // Now a chunk, which ends where the third record starts.
  segment.data()[first + 4] = (3 + 8) << 2 | static_cast<uint8_t>(EntryType::chunk);
  EXPECT_EQ(scanned(segment), (Indices{1, 2, 3}));
}

TEST(Scan, FindsALongRecordRightAfterDamage) {
  Buffer segment;
  put_segment_header(1, segment);
  const size_t first = put_entry(EntryType::record, 0, 3, segment);
  put_entry(EntryType::record, 1, 100'000, segment);
  segment.data()[first] ^= 1;
  EXPECT_EQ(scanned(segment), Indices{1});
}

}  // namespace
}  // namespace tensorstash::test
