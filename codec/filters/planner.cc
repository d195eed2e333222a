#include "codec/filters/planner.h"

#include <mutex>

#include "codec/filters/review.h"
#include "codec/filters/sample_pool.h"
#include "codec/filters/table.h"
#include "codec/limits.h"

namespace tensorstash {
namespace {

using namespace filters;
using limits::KiB;
using limits::MiB;

/// Routine reviews come after this many raw bytes, and then ever more rarely up to the longest interval.
constexpr uint64_t interval_min = 2 * MiB;
constexpr uint64_t interval_max = 128 * MiB;
/// The ratio has drifted if it changes by this factor from one window of raw bytes to the next.
constexpr double drift = 1.5;
constexpr uint64_t window_min = 4 * MiB;
/// New plans cost space in every segment, so they must be this much smaller.
constexpr double gain_min = 0.015;

/// Keeps a table of all the values growing, by looking through parts before they are encoded.
class TableGrowth {
 public:
  explicit TableGrowth(const Plan& plan) : learned_(plan.map.table->table()), index_(learned_) {}

  void resume() { quiet_calls_ = 0; }

  /// Replaces `plan` if it would refuse a part, or once its patches have cost about what a new table does.
  /// Returns false if the values no longer fit.
  bool look_through(std::span<const Sample> parts, std::shared_ptr<const Plan>& plan) {
    if (quiet_calls_ >= quiet_calls_max) return true;
    const ValueMap& map = plan->map;
    const bool complete = map.table->table().total_size() == learned_.channels() * Table::capacity;
    quiet_calls_ += complete ? quiet_calls_max : 1;
    for (const auto& [part, data] : parts) {
      Patches missing{{}, map.patches_max(value_count(part))};
      indices_.reserve(value_count(part));
      const bool few = map.table->index().find(kernels(), map.table->table(), part, map.channel_axis, data,
                                               indices_.data(), missing);
      if (few && missing.positions.empty()) continue;
      if (!index_.learn(learned_, part, map.channel_axis, data)) return false;
      patched_ += few ? missing.positions.size() : learned_.channels() * Table::capacity;
      quiet_calls_ = 0;
    }
    if (patched_ < learned_.total_size() / 2) return true;
    patched_ = 0;
    Table table = learned_;
    // Deltas need the order. Without them, chains may rely on the indices, which therefore stay.
    if (!plan->prediction.deltas.empty()) table.sort(parts[0].part.dtype);
    auto grown = std::make_shared<Plan>(*plan);
    grown->map.table = std::make_shared<SharedTable>(std::move(table));
    plan = std::move(grown);
    return true;
  }

 private:
  /// Looking stops after this many calls with nothing new.
  static constexpr int quiet_calls_max = 8;

  Table learned_;
  TableIndex index_;
  Buffer indices_;
  size_t patched_ = 0;
  int quiet_calls_ = 0;
};

/// Stored bytes for each raw one. Swings in a field that takes next to nothing do not count.
double rate_of(const Outcome& outcome) {
  return static_cast<double>(outcome.stored_bytes) / static_cast<double>(outcome.raw_bytes) + 0.02;
}

bool refuses_most(const Plan& plan, std::span<const Sample> samples) {
  Buffer out;
  const auto refuses = [&](const Sample& sample) { return !apply_plan(plan, sample.part, sample.data, out); };
  return 2 * static_cast<size_t>(std::ranges::count_if(samples, refuses)) > samples.size();
}

/// Whether a map would make the sample's values narrower. The ratio need not show that a field has become so.
bool has_narrower_lanes(const Sample& sample) {
  const Evidence evidence{{&sample, 1}, {&sample, 1}};
  const size_t size = value_bytes(sample.part.dtype);
  if (size == 1 || value_count(sample.part) < 2 * Table::capacity) return false;
  const std::optional<ValueMap> map = find_integer_map(evidence);
  return (map && map->lane_bytes < size) || find_own_table(evidence);
}

}  // namespace

struct Planner::State {
  explicit State(Codec chosen) : codec(chosen), pool((chosen == Codec::zstd ? 256 : 64) * KiB) {}

  /// Drops the samples, which may be of what the field was before, and has a review follow on new ones.
  void raise_alarm() {
    if (alarmed || since_review < patience) return;
    alarmed = true;
    pool.clear();
  }

  bool review_is_due() const {
    if (alarmed) return pool.fullness() >= 0.45;
    return since_review >= interval || (reviewed_fullness < 0.1 && pool.fullness() >= 4 * reviewed_fullness);
  }

  void review(std::span<const Sample> upcoming) {
    const std::vector<Sample> samples = pool.samples();
    size_t whole = 0;
    for (size_t values = 0; whole < upcoming.size() && values < 32 * KiB;)
      values += value_count(upcoming[whole++].part);
    const Evidence evidence{samples, upcoming.first(whole)};
    Proposal proposal = propose_plans(evidence, codec, growth ? &plans[0]->map : nullptr);
    const bool adopted = reviewed_fullness == 0 || is_better(proposal.plans, trial_samples(evidence));
    if (adopted) {
      plans = std::move(proposal.plans);
      growth.reset();
      if (proposal.table_is_full) growth.emplace(*plans[0]);
    } else if (plans.size() > 1 && refuses_most(*plans[0], samples)) {
      plans.erase(plans.begin());
      growth.reset();
    }
    if (growth) growth->resume();

    // Alarms that keep coming are heeded ever more rarely, until a routine review finds the field calm.
    if (alarmed) {
      patience = std::min(2 * patience + MiB, interval_max / 2);
      window = last_window = {};  // Or the change that raised this alarm would raise the next.
      if (adopted) interval = std::min(interval, 4 * interval_min + patience);
    } else if (since_review >= interval) {
      interval = std::min(8 * interval, interval_max);
      patience /= 2;
    }
    reviewed_fullness = pool.fullness();
    since_review = 0;
    alarmed = false;
  }

  bool is_better(const Plans& proposed, std::span<const Sample> samples) const {
    return static_cast<double>(stored_bytes(proposed, samples, codec)) <
           (1 - gain_min) * static_cast<double>(stored_bytes(plans, samples, codec));
  }

  const Codec codec;
  std::mutex mutex;
  SamplePool pool;
  Plans plans;
  /// Set while the first plan has a table of all the values.
  std::optional<TableGrowth> growth;

  double reviewed_fullness = 0;
  /// Raw bytes: since the last review, between routine ones, and before an alarm may bring one on.
  uint64_t since_review = 0;
  uint64_t interval = interval_min;
  uint64_t patience = 0;
  bool alarmed = false;

  Outcome window;
  Outcome last_window;
  bool window_is_new = false;
};

Planner::Planner(Codec codec) : state_(std::make_unique<State>(codec)) {}
Planner::~Planner() = default;

std::vector<std::shared_ptr<const Plan>> Planner::plans_for(std::span<const Sample> upcoming) {
  State& state = *state_;
  const std::lock_guard lock(state.mutex);
  if (upcoming.empty()) return state.plans;
  if (state.growth && !state.growth->look_through(upcoming, state.plans[0])) state.growth.reset();
  const bool maps = !state.plans.empty() && state.plans[0]->map.lane_bytes < state.plans[0]->map.value_bytes;
  if (std::exchange(state.window_is_new, false) && !maps && has_narrower_lanes(upcoming[0])) state.raise_alarm();
  state.pool.feed(upcoming);
  if (state.review_is_due()) state.review(upcoming);
  for (const Sample& sample : upcoming) state.since_review += sample.part.size_bytes;
  return state.plans;
}

void Planner::report(const Outcome& outcome) {
  State& state = *state_;
  const std::lock_guard lock(state.mutex);
  if (!state.plans.empty() && outcome.misses > outcome.parts / 8) {
    if (state.growth) {
      state.growth->resume();
    } else {
      state.raise_alarm();
    }
  }
  state.window.raw_bytes += outcome.raw_bytes;
  state.window.stored_bytes += outcome.stored_bytes;
  if (state.window.raw_bytes < std::max(window_min, state.patience)) return;
  if (state.last_window.raw_bytes > 0) {
    const double now = rate_of(state.window);
    const double before = rate_of(state.last_window);
    if (now > before * drift || before > now * drift) state.raise_alarm();
  }
  state.window_is_new = true;
  state.last_window = std::exchange(state.window, {});
}

}  // namespace tensorstash
