#include <gmock/gmock.h>

#include "codec/limits.h"
#include "tests/store/support/rig.h"

namespace tensorstash::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::StartsWith;

class Writers : public testing::Test {
 protected:
  Writer open(Request::Mode mode, std::optional<uint64_t> length = {}) {
    return {open_->store, request_for(name_, mode, length)};
  }
  std::string refusal(Request::Mode mode, std::optional<uint64_t> length = {}) {
    return error_of([&] { open(mode, length); });
  }
  void write(Request::Mode mode, const Elements& elements) {
    Writer writer = open(mode);
    writer.put(elements);
    writer.close();
  }
  void leave_flushed(Request::Mode mode, const Elements& elements, std::optional<uint64_t> length = {}) {
    Writer writer = open(mode, length);
    writer.put(elements);
    writer.flush();
  }
  std::shared_ptr<Version> sealed() { return open_->find(name_).sealed; }
  Elements stored() { return sealed() ? read_all(*sealed()) : throw std::logic_error("nothing is sealed"); }
  void restart(const std::function<void()>& meanwhile = [] {}) {
    open_.reset();
    meanwhile();
    open_.emplace(disk_, folder_.path());
  }

  TempFolder folder_;
  Disk disk_;
  std::optional<OpenStore> open_{std::in_place, disk_, folder_.path()};
  std::string name_ = "d";
};

TEST_F(Writers, CreateRefusesASealedNameAndNamesTheModesThatWork) {
  write(Request::CREATE, small_elements(0, 2));
  EXPECT_THAT(refusal(Request::CREATE), AllOf(StartsWith("AlreadyExists"), HasSubstr("replace"), HasSubstr("extend")));
  EXPECT_EQ(stored(), small_elements(0, 2));
}

TEST_F(Writers, FlushedElementsAreGivenUpOnlyToReplace) {
  leave_flushed(Request::CREATE, small_elements(0, 2));
  restart();
  for (const Request::Mode mode : {Request::CREATE, Request::EXTEND}) {
    EXPECT_THAT(refusal(mode), AllOf(StartsWith("AlreadyExists"), HasSubstr("resume"), HasSubstr("replace")));
  }
  write(Request::REPLACE, small_elements(0, 1, 7));
  EXPECT_EQ(stored(), small_elements(0, 1, 7));
}

TEST_F(Writers, CreateTakesOverAFillThatWasNeverFlushed) {
  open(Request::CREATE).put(small_elements(0, 3));
  write(Request::CREATE, small_elements(0, 1, 7));
  EXPECT_EQ(stored(), small_elements(0, 1, 7));
}

TEST_F(Writers, ALiveWriterGivesWayOnlyToResume) {
  Writer first = open(Request::CREATE);
  first.put(small_elements(0, 2));
  for (const Request::Mode mode : {Request::CREATE, Request::REPLACE, Request::EXTEND}) {
    EXPECT_THAT(refusal(mode), HasSubstr("live writer"));
  }
  Writer second = open(Request::RESUME);
  EXPECT_EQ(second.first_index(), 2);
  EXPECT_THAT(error_of([&] { first.put(small_elements(2, 3, 7)); }), HasSubstr("taken over"));
  EXPECT_THAT(error_of([&] { first.close(); }), HasSubstr("taken over"));
  second.put(small_elements(2, 4));
  second.close();
  EXPECT_EQ(stored(), small_elements(0, 4));
}

TEST_F(Writers, AWriterThatHasHungUpIsNotLive) {
  Writer first = open(Request::CREATE);
  first.put(small_elements(0, 2));
  first.hang_up();
  write(Request::CREATE, small_elements(0, 1, 7));
  EXPECT_THAT(error_of([&] { first.put(small_elements(2, 3)); }), StartsWith("Unavailable"));
  EXPECT_EQ(stored(), small_elements(0, 1, 7));
}

TEST_F(Writers, AnUnfinishedReplaceHidesNothing) {
  write(Request::CREATE, small_elements(0, 2));
  leave_flushed(Request::REPLACE, small_elements(0, 3, 7));
  restart();
  EXPECT_EQ(stored(), small_elements(0, 2));
  open(Request::RESUME).close();
  EXPECT_EQ(stored(), small_elements(0, 3, 7));
}

TEST_F(Writers, ExtendKeepsElementsAndMetadata) {
  Request request = request_for(name_, Request::EXTEND);
  request.set_metadata("{}");
  Writer first(open_->store, request);
  first.put(small_elements(0, 2));
  first.close();
  write(Request::EXTEND, small_elements(2, 5));
  EXPECT_EQ(stored(), small_elements(0, 5));
  EXPECT_EQ(sealed()->manifest()->metadata(), "{}");
  EXPECT_THAT(refusal(Request::EXTEND, 9), StartsWith("InvalidArgument"));
}

TEST_F(Writers, AddingNothingKeepsTheVersion) {
  write(Request::CREATE, small_elements(0, 2));
  const std::string id = sealed()->id();
  open(Request::EXTEND).close();
  open(Request::RESUME).close();
  open(Request::RESUME, 2).close();
  EXPECT_EQ(sealed()->id(), id);
  EXPECT_THAT(refusal(Request::RESUME, 3), StartsWith("AlreadyExists"));
  open(Request::REPLACE).close();
  EXPECT_THAT(stored(), IsEmpty());
}

TEST_F(Writers, OfOneLengthShareAFillWhereTheFirstValueWins) {
  Writer a = open(Request::CREATE, 5);
  Writer b = open(Request::CREATE, 5);
  EXPECT_THAT(refusal(Request::CREATE, 6), StartsWith("AlreadyExists"));
  a.put(small_elements(1, 3));
  b.put({{2, small_element(99)}, {4, small_element(4)}});
  a.close();
  EXPECT_EQ(sealed(), nullptr);
  EXPECT_THAT(b.missing_runs(), ElementsAre(0, 1, 3, 1));
  b.put({{0, small_element(0)}, {3, small_element(3)}});
  b.close();
  EXPECT_EQ(stored(), small_elements(0, 5));
}

TEST_F(Writers, AnElementInPiecesThatIsOvertakenLeavesNoTrace) {
  Writer slow = open(Request::CREATE, 2);
  Writer fast = open(Request::CREATE, 2);
  std::vector<Buffer> pieces = pieces_of(0, large_element(1));
  slow.send(std::move(pieces[0]));
  fast.put(small_elements(0, 1));
  fast.close();
  for (size_t i = 1; i < pieces.size(); ++i) slow.send(std::move(pieces[i]));
  slow.put_in_pieces(1, large_element(2));
  slow.close();
  EXPECT_EQ(stored(), (Elements{{0, small_element(0)}, {1, large_element(2)}}));
  EXPECT_EQ(sealed()->manifest()->raw_bytes(), small_element(0).data.size() + large_element(2).data.size());
}

TEST_F(Writers, ResumeMustNameTheSameLength) {
  leave_flushed(Request::CREATE, small_elements(1, 2), 4);
  EXPECT_THAT(refusal(Request::RESUME), HasSubstr("length=4"));
  EXPECT_THAT(refusal(Request::RESUME, 5), HasSubstr("length=4"));
  EXPECT_THAT(open(Request::RESUME, 4).missing_runs(), ElementsAre(0, 1, 2, 2));
}

TEST_F(Writers, AHugeLengthCostsOnlyWhatIsPut) {
  constexpr uint64_t length = limits::elements;
  constexpr uint64_t middle = length / 2;
  leave_flushed(Request::CREATE, small_elements(middle - 1, middle + 70), length);
  EXPECT_THAT(open(Request::RESUME, length).missing_runs(), ElementsAre(0, middle - 1, middle + 70, middle - 70));
  EXPECT_THAT(refusal(Request::REPLACE, length + 1), StartsWith("OutOfRange"));
}

TEST_F(Writers, ADeleteShutsThemOut) {
  Writer writer = open(Request::CREATE);
  writer.put(small_elements(0, 2));
  open_->store.remove(daemon::Caller::daemon(), name_);
  EXPECT_THAT(error_of([&] { writer.close(); }), AllOf(StartsWith("NotFound"), HasSubstr("deleted")));
  EXPECT_THAT(error_of([&] { open_->store.remove(daemon::Caller::daemon(), name_); }), StartsWith("NotFound"));
  EXPECT_THAT(open_->store.registry().all(), IsEmpty());
}

TEST_F(Writers, AReaderKeepsItsVersionUntilItLetsGo) {
  write(Request::CREATE, small_elements(0, 2));
  const std::string id = sealed()->id();
  Fd lease = sealed()->lease(false);
  write(Request::REPLACE, small_elements(0, 1, 7));
  restart();
  daemon::Registry& registry = open_->store.registry();
  EXPECT_EQ(registry.sweep(), 1);
  EXPECT_EQ(read_all(*registry.with_id(id).at(0)), small_elements(0, 2));
  lease = Fd();
  EXPECT_EQ(registry.sweep(), 0);
  EXPECT_TRUE(registry.with_id(id).empty());
}

TEST_F(Writers, AVersionThatWasUnreadableForAWhileDoesNotOutrankALaterOne) {
  write(Request::CREATE, small_elements(0, 1));
  write(Request::REPLACE, small_elements(0, 2));
  const Path home = sealed()->folder();
  const Files files = files_in(home);
  restart([&] { write_files(home, {{"manifest", ""}, {"manifest.copy", ""}}); });
  write(Request::CREATE, small_elements(0, 3, 7));
  restart([&] { write_files(home, files); });
  EXPECT_EQ(stored(), small_elements(0, 3, 7));
}

TEST_F(Writers, NamesAreNeverPaths) {
  const std::vector<std::string> names = {".",    "..",         "../x",    "/x",
                                          "a/b",  "A",          "a",       " a",
                                          "lock", "x.unlisted", "données", std::string(limits::name_bytes, 'n')};
  for (size_t i = 0; i < names.size(); ++i) {
    name_ = names[i];
    write(Request::CREATE, small_elements(0, 1, i));
  }
  restart();
  for (size_t i = 0; i < names.size(); ++i) {
    name_ = names[i];
    EXPECT_EQ(stored(), small_elements(0, 1, i));
    open_->store.remove(daemon::Caller::daemon(), name_);
  }
  EXPECT_THAT(files_in(folder_.path()), ElementsAre(testing::Key("format"), testing::Key("lock")));
}

TEST_F(Writers, BadNamesAreRefused) {
  for (const std::string& name : std::vector<std::string>{"", "a\nb", {"a\0b", 3}, "\x1b[0m", "\xff", "\xc0\xaf"}) {
    name_ = name;
    EXPECT_THAT(refusal(Request::CREATE), StartsWith("InvalidArgument"));
  }
  name_ = std::string(limits::name_bytes + 1, 'n');
  EXPECT_THAT(refusal(Request::CREATE), StartsWith("OutOfRange"));
  EXPECT_THAT(open_->store.registry().all(), IsEmpty());
}

TEST_F(Writers, TheFolderHasOneOwner) { EXPECT_THROW(daemon::FolderLock(disk_, folder_.path()), daemon::FolderBusy); }

}  // namespace
}  // namespace tensorstash::test
