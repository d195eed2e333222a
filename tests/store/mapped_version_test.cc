#include <gmock/gmock.h>

#include <limits>

#include "tests/store/support/rig.h"

namespace tensorstash::test {
namespace {

TEST(MappedVersion, ReadsTheSameWhenItIsLargerThanMemory) {
  const TempFolder folder;
  Disk disk;
  OpenStore open(disk, folder.path());
  Elements elements = small_elements(0, 100);
  for (const uint64_t index : {0, 50, 99}) elements[index] = large_element(index);
  Writer writer(open.store, request_for("d", Request::CREATE));
  writer.put(elements);
  writer.close();

  const std::shared_ptr<Version> version = open.find("d").sealed;
  MappedVersion mapped(version->lease(false), elements.size(), std::numeric_limits<uint64_t>::max(),
                       [&](uint32_t position) { return version->open_segment(position); });
  const std::vector<uint64_t> indices = {99, 1, 0, 98, 50, 50};
  const MappedReads guard;
  for (const Selection& selection : {Selection(), Selection{.paths = std::vector<std::string>{""}}}) {
    RecordSet records;
    records.reset(selection);
    mapped.add_records(indices, records);
    ASSERT_EQ(records.records().size(), indices.size());
    for (size_t i = 0; i < indices.size(); ++i) EXPECT_EQ(decode(records, records.records()[i]), elements[indices[i]]);
  }
}

}  // namespace
}  // namespace tensorstash::test
