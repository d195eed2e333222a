#include <gtest/gtest.h>

#include <cstdlib>

#include "codec/checksum.h"
#include "daemon/remote/parts.h"
#include "daemon/remote/pieces.h"
#include "daemon/store/ids.h"
#include "daemon/store/index_file.h"

namespace tensorstash::daemon {
namespace {

constexpr uint64_t piece_elements = index_piece_bytes / sizeof(uint64_t);
constexpr uint64_t record_bytes = 16;

/// `count` elements of the whole, from the `first`, that one host has made.
struct Share {
  uint64_t first = 0;
  uint64_t count = 0;
};

/// Parts with one segment each, of which only the table of contents is real. A join reads no more.
class Join : public testing::Test {
 protected:
  Join() {
    if (::mkdtemp(folder_.data()) == nullptr) fail_errno("make a folder");
  }
  ~Join() override { std::filesystem::remove_all(folder_); }

  Parts parts_of(const Goal& goal, const std::vector<Share>& shares) const {
    const std::string url = "file://" + folder_;
    Parts parts({ObjectStore::open(url), url, {"d"}}, goal, "");
    for (uint64_t slot = 0; slot < shares.size(); ++slot) {
      const auto [first, count] = shares[slot];
      Part part;
      Buffer summary;
      Summary().serialize(summary);
      part.manifest.set_name("d");
      part.manifest.set_length(count);
      part.manifest.set_summary(std::string(text_of(summary.bytes())));
      Manifest::Segment& segment = *part.manifest.add_segments();
      segment.set_id(slot);
      segment.set_records_end(1);
      Contents contents;
      for (uint64_t i = 0; i < count; ++i) contents.add(parts.is_build() ? i : first + i, (i + 1) * record_bytes);
      Buffer entry;
      contents.put({}, segment.salt(), entry);
      part.contents.emplace_back(text_of(entry.bytes()));
      const std::string key = parts.location().data_folder() + segment_file_name(slot);
      for (const std::string& object : {key, key + std::string(sums_suffix)}) {
        parts.location().objects().put(object, bytes_of("x"), {});
      }
      parts.add({slot, count}, part, watch_);
    }
    return parts;
  }

  /// Of two shares that have an element, the later counts.
  void expect_joined(const Goal& goal, const std::vector<Share>& shares, uint32_t pieces_at_once) {
    const Parts parts = parts_of(goal, shares);
    const Manifest joined =
        parts.join(Parts::fullest(parts.list(watch_)), counters_, watch_, pieces_at_once).value_or(Manifest());
    ASSERT_GT(index_piece_count(joined), pieces_at_once);
    std::vector<uint64_t> counts(shares.size());
    uint64_t index = 0;
    uint64_t checksum = 0;
    for (uint32_t number = 0; number < index_piece_count(joined); ++number) {
      const Piece piece = piece_of(joined, number);
      const Fd file = Fd::open(Path(folder_) / parts.location().data_folder() / piece.object, O_RDONLY);
      ASSERT_EQ(file.size(), piece.size);
      const Mapping mapping(file, piece.size);
      checksum = extend_checksum(checksum, mapping.bytes());
      for (uint64_t offset = 0; offset < piece.size; offset += sizeof(uint64_t), ++index) {
        size_t slot = shares.size() - 1;
        while (index - shares[slot].first >= shares[slot].count) --slot;
        const IndexEntry entry(load<uint64_t>(mapping.bytes().data() + offset));
        if (entry.segment() != slot || entry.head() != (index - shares[slot].first + 1) * record_bytes) {
          FAIL() << "element " << index << " is at " << entry.head() << " of segment " << entry.segment();
        }
        ++counts[slot];
      }
    }
    EXPECT_EQ(index, joined.length());
    EXPECT_EQ(checksum, joined.index_checksum());
    for (size_t slot = 0; slot < shares.size(); ++slot) {
      const Manifest::Segment& segment = joined.segments(static_cast<int>(slot));
      EXPECT_EQ(segment.elements(), counts[slot]);
      EXPECT_EQ(segment.first_index(), parts.is_build() ? shares[slot].first : 0);
    }
  }

  std::string folder_ = "/dev/shm/join-XXXXXX";
  const Watch watch_;
  Counters counters_;
};

TEST_F(Join, ABuildsPartsSpanPiecesAndWindows) {
  const uint64_t end = 2 * piece_elements + 5;
  expect_joined({"key", 6},
                {{0, 3},
                 {3, piece_elements},
                 {piece_elements + 3, 0},
                 {piece_elements + 3, piece_elements + 2},
                 {end, 7},
                 {end + 7, 0}},
                2);
}

TEST_F(Join, OverlappingPartsInAnyOrderSpanWindows) {
  expect_joined({"", piece_elements + 9}, {{piece_elements - 4, 13}, {2, piece_elements}, {0, 5}}, 1);
}

}  // namespace
}  // namespace tensorstash::daemon
