#include "daemon/store/tokens.h"

#include <gtest/gtest.h>

#include "tests/store/simulated_disk.h"

namespace tensorstash::test {
namespace {

using daemon::Caller;
using daemon::Tokens;

TEST(Tokens, APowerCutUndoesNoCreationAndNoRevocation) {
  const TempFolder root;
  SimulatedDisk disk(root.path());
  Tokens tokens(disk, root.path());
  const auto count_after_a_cut = [&] {
    const TempFolder left;
    disk.cut_power(left.path(), SimulatedDisk::Fate::dropped, 0);
    Disk plain;
    return Tokens(plain, left.path()).list(Caller::daemon()).size();
  };
  tokens.create(Caller::daemon(), "trainer", false);
  EXPECT_EQ(count_after_a_cut(), 1);
  tokens.revoke(Caller::daemon(), "trainer");
  EXPECT_EQ(count_after_a_cut(), 0);
}

}  // namespace
}  // namespace tensorstash::test
