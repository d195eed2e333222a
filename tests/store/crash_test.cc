// Power cuts, kills and failing calls at every point of a workload, checked against what the store had answered.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include "tests/store/workload.h"

namespace tensorstash::test {
namespace {

using Call = SimulatedDisk::Call;
using Fate = SimulatedDisk::Fate;
using Script = std::function<void(Workload&)>;
using testing::HasSubstr;
using testing::IsEmpty;

void tour(Workload& workload) { workload.run_tour(); }

/// The tour, and random workloads.
std::vector<Script> scripts(uint64_t random_count) {
  std::vector<Script> all = {tour};
  for (uint64_t seed = 0; seed < random_count; ++seed) {
    all.emplace_back([seed](Workload& workload) { workload.run_random(seed, 25); });
  }
  return all;
}

/// Starts stores on what power cuts leave. It collects its findings, since the store would catch a throw from a hook.
struct PowerCuts {
  std::vector<std::string> findings;
  uint64_t count = 0;

  /// With `again`, the power also fails at each step of the recovery, and the store must then take more elements.
  void check(Workload& workload, Fate fate, const std::string& when, bool again = false) {
    if (!findings.empty()) return;
    const TempFolder root;
    workload.disk().cut_power(root.path(), fate, ++count);
    // Booting takes longer than a lock file stays fresh.
    std::error_code absent;
    std::filesystem::last_write_time(root.path() / "store/lock",
                                     std::filesystem::file_time_type::clock::now() - std::chrono::minutes(1), absent);
    try {
      Workload after(root.path(), workload.promises());
      after.disk().before = [&](const Call& call) {
        if (again) check(after, Fate::torn, fmt::format("{}, then before {} {}", when, call.name, call.path.native()));
        return 0;
      };
      after.start();
      check_tidy(*after.open(), after.folder());
      if (std::exchange(again, false)) after.finish_all();
    } catch (const std::exception& error) {
      findings.push_back(fmt::format("cut {} (fate {}) {}: {}", count, static_cast<int>(fate), when, error.what()));
    }
  }
};

TEST(PowerCut, KeepsEveryPromiseAtEveryCall) {
  PowerCuts cuts;
  uint64_t points = 0;
  for (const Script& script : scripts(soaking() ? 12 : 1)) {
    const TempFolder root;
    Workload workload(root.path());
    const auto cut = [&](const std::string& when) {
      ++points;
      cuts.check(workload, Fate::dropped, when);
      cuts.check(workload, Fate::torn, when, soaking() || points % 8 == 0);
      if (soaking() || points % 2 == 0) cuts.check(workload, Fate::kept, when);
      if (soaking() || points % 2 == 1) cuts.check(workload, Fate::entries_kept, when);
    };
    workload.on_promise = [&] { cut("after an answer"); };
    workload.disk().before = [&](const Call& call) {
      if (call.name != "open") cut(fmt::format("before {} {}", call.name, call.path.native()));
      return 0;
    };
    script(workload);
  }
  EXPECT_THAT(cuts.findings, IsEmpty());
  fmt::print("{} power cuts at {} points\n", cuts.count, points);
}

TEST(PowerCut, ShowsEachKindOfSyncToBeNeeded) {
  const std::map<std::string, std::function<bool(const Call&)>> kinds = {
      {"segment", [](const Call& call) { return call.path.extension() == ".segment"; }},
      {"manifest", [](const Call& call) { return call.path.filename().native().starts_with("manifest"); }},
      {"new version", [](const Call& call) { return call.name == "sync_folder" && call.path.has_extension(); }},
      {"version", [](const Call& call) { return call.path.filename().native().size() == 32; }},
      {"versions", [](const Call& call) { return call.path.filename() == "versions"; }},
      {"store", [](const Call& call) { return call.path.filename() == "store"; }},
  };
  for (const auto& [kind, ignores] : kinds) {
    PowerCuts cuts;
    const TempFolder root;
    Workload workload(root.path());
    workload.disk().ignores = ignores;
    workload.on_promise = [&] { cuts.check(workload, Fate::dropped, "after an answer"); };
    workload.run_tour();
    EXPECT_EQ(cuts.findings.size(), 1) << "the harness misses a lost sync of the kind " << kind;
  }
}

std::vector<std::string_view> calls_of(const Script& script) {
  std::vector<std::string_view> names;
  const TempFolder root;
  Workload workload(root.path());
  workload.disk().before = [&](const Call& call) {
    names.push_back(call.name);
    return 0;
  };
  script(workload);
  return names;
}

enum class Fault : uint8_t {
  /// From one call on, whatever needs space fails.
  full,
  /// One call fails.
  glitch,
  /// From one call on, all fail.
  outage,
  /// The process ends at one call, and what it had not synced stays in the page cache.
  kill,
};

class Failure : public testing::TestWithParam<Fault> {
 protected:
  /// Afterwards it deletes everything, having first finished it if it `resumes`.
  void fail_call(const Script& script, uint64_t failing, bool resumes) {
    const Fault fault = GetParam();
    const TempFolder root;
    Workload workload(root.path());
    uint64_t calls = 0;
    bool mended = false;
    workload.disk().before = [&](const Call& call) {
      if (mended || ++calls < failing) return 0;
      if (calls == failing) when_ = fmt::format("after call {} failed: {} {}", failing, call.name, call.path.native());
      if (fault == Fault::kill) workload.disk().killed = true;
      if (fault != Fault::full) return calls == failing || fault != Fault::glitch ? EIO : 0;
      const bool needs_space = call.name == "create" || call.name == "write" || call.name == "sync" ||
                               call.name == "make_folder" || call.name == "link";
      return calls == failing || needs_space ? ENOSPC : 0;
    };
    // Whatever succeeds despite the failure must be durable all the same.
    workload.on_promise = [&] {
      if (calls >= failing && promises_checked_++ < 3) cuts_.check(workload, Fate::dropped, when_);
    };
    promises_checked_ = 0;
    const std::string error = error_of([&] { script(workload); });
    ASSERT_GE(calls, failing);

    SCOPED_TRACE(when_);
    if (!error.empty()) {
      EXPECT_THAT(error, HasSubstr(fault == Fault::full ? "ResourceExhausted" : "Input/output error"));
    }
    cuts_.check(workload, Fate::torn, when_);
    if (fault == Fault::kill) workload.kill();
    if (workload.open() != nullptr) expect_reads_to_work(*workload.open());
    mended = true;
    promises_checked_ = 0;
    EXPECT_NO_THROW(carry_on(workload, resumes));
  }

  static void expect_reads_to_work(OpenStore& open) {
    for (const auto& version : open.store.registry().all()) {
      if (!version->manifest()->sealed()) continue;
      EXPECT_EQ(read_all(*version).size(), version->manifest()->length());
    }
  }

  void carry_on(Workload& workload, bool resumes) {
    workload.open() != nullptr ? workload.take_stock() : workload.start();
    if (resumes) workload.finish_all();
    workload.remove_all();
    cuts_.check(workload, Fate::dropped, when_);
    EXPECT_TRUE(std::filesystem::is_empty(workload.folder() / "versions"));
  }

  PowerCuts cuts_;
  std::string when_;
  int promises_checked_ = 0;
};

TEST_P(Failure, IsNeverSuccessAndWritersCarryOn) {
  uint64_t failures = 0;
  for (const Script& script : scripts(soaking() ? 2 : 0)) {
    const std::vector<std::string_view> calls = calls_of(script);
    for (uint64_t i = 0; i < calls.size() && !HasFailure(); ++i) {
      for (const bool resumes : {false, true}) {
        if (!soaking() && calls[i] != "sync_folder" && noise(2 * i + resumes) % 12 != 0) continue;
        fail_call(script, i + 1, resumes);
        ++failures;
      }
    }
  }
  EXPECT_THAT(cuts_.findings, IsEmpty());
  fmt::print("{} failed calls, with {} power cuts after them\n", failures, cuts_.count);
}

INSTANTIATE_TEST_SUITE_P(EveryCall, Failure, testing::Values(Fault::full, Fault::glitch, Fault::outage, Fault::kill));

TEST(FullDisk, StillStartsReadsAndDeletes) {
  const TempFolder root;
  SimulatedDisk disk(root.path());
  const Path folder = root.path() / "store";
  {
    OpenStore open(disk, folder);
    Writer whole(open.store, request_for("whole", Request::CREATE));
    whole.put(small_elements(0, 3));
    whole.close();
    Writer part(open.store, request_for("part", Request::CREATE));
    part.put(small_elements(0, 2));
    part.flush();
    disk.killed = true;
  }
  disk.killed = false;
  disk.before = [](const Call& call) {
    return call.name == "create" || call.name == "write" || call.name == "make_folder" ? ENOSPC : 0;
  };
  OpenStore open(disk, folder);
  EXPECT_EQ(read_all(*open.find("whole").sealed), small_elements(0, 3));
  EXPECT_THAT(error_of([&] { Writer(open.store, request_for("part", Request::RESUME)); }),
              HasSubstr("ResourceExhausted"));
  EXPECT_EQ(open.find("part").filling->manifest()->length(), 2);
  open.store.remove(daemon::Caller::daemon(), "whole");
  open.store.remove(daemon::Caller::daemon(), "part");
  EXPECT_TRUE(std::filesystem::is_empty(folder / "versions"));
}

}  // namespace
}  // namespace tensorstash::test
