// What others may do with a version while one of its changes is waiting for the disk.

#include <gmock/gmock.h>

#include <future>

#include "daemon/store/ids.h"
#include "tests/store/support/rig.h"

namespace tensorstash::test {
namespace {

using namespace std::chrono_literals;
using testing::IsEmpty;
using testing::StartsWith;

/// Runs `before_next` once, at the next link or rename.
class HookedDisk : public Disk {
 public:
  void link(const Path& existing, const Path& path) override {
    run_hook();
    Disk::link(existing, path);
  }
  void rename(const Path& from, const Path& to) override {
    run_hook();
    Disk::rename(from, to);
  }
  std::function<void()> before_next;

 private:
  void run_hook() {
    if (before_next) std::exchange(before_next, nullptr)();
  }
};

class VersionInUse : public testing::Test {
 protected:
  void SetUp() override {
    Writer writer(open_.store, request_for("d", Request::CREATE));
    writer.put(small_elements(0, 10));
    writer.close();
    version_ = open_.find("d").sealed;
  }
  void remove() { open_.store.remove(daemon::Caller::daemon(), "d"); }

  const TempFolder folder_;
  HookedDisk disk_;
  OpenStore open_{disk_, folder_.path()};
  std::shared_ptr<Version> version_;
};

TEST_F(VersionInUse, ASlowDeleteHoldsUpNeitherListsNorTheCountOfSpace) {
  std::future<uint64_t> counted;
  disk_.before_next = [&] {
    counted = std::async(std::launch::async, [&] {
      open_.store.list(daemon::Caller::daemon());
      return open_.store.space().usage().total_bytes;
    });
    EXPECT_EQ(counted.wait_for(60s), std::future_status::ready);
  };
  remove();
  EXPECT_GT(counted.get(), 0);
}

TEST_F(VersionInUse, ItsFolderIsNotRenamedUnderASave) {
  std::future<void> retired;
  disk_.before_next = [&] {
    retired = std::async(std::launch::async, [&] { version_->retire(); });
    EXPECT_EQ(retired.wait_for(50ms), std::future_status::timeout);
  };
  version_->amend([](daemon::Manifest& manifest) { manifest.set_metadata("changed"); });
  retired.get();
  EXPECT_EQ(daemon::load_manifest(version_->folder()).manifest.value_or(daemon::Manifest()).metadata(), "changed");
}

TEST_F(VersionInUse, OnlyACopyMayStartWithoutASegmentThatHasJustGone) {
  const Path segment = version_->folder() / daemon::segment_file_name(version_->manifest()->segments(0).id());
  const std::string content = read_file(segment);
  const auto start = [&](const daemon::Manifest& manifest) {
    write_file(segment, content);
    disk_.before_next = [&] { std::filesystem::remove(segment); };
    return error_of([&] { open_.store.registry().start(manifest, version_.get()); });
  };
  daemon::Manifest manifest = *version_->manifest();
  EXPECT_THAT(start(manifest), StartsWith("NotFound"));
  manifest.mutable_copy()->set_remote("file:///remote");
  EXPECT_EQ(start(manifest), "");
}

TEST_F(VersionInUse, AFillIsCheckedAsOfItsLastCommitAndADeletedOneIsNotDamaged) {
  Writer writer(open_.store, request_for("d", Request::EXTEND));
  writer.put(small_elements(10, 20));
  writer.flush();
  writer.put(small_elements(20, 30));
  const std::shared_ptr<Version> filling = open_.find("d").filling;
  EXPECT_THAT(filling->check_files(), IsEmpty());
  remove();
  EXPECT_THAT(error_of([&] { filling->check_files(); }), StartsWith("NotFound"));
}

}  // namespace
}  // namespace tensorstash::test
