#include "client/loader.h"

#include <algorithm>
#include <deque>

#include "client/core_share.h"
#include "client/read_job.h"
#include "codec/fail.h"
#include "codec/limits.h"
#include "system/process.h"

namespace tensorstash {
namespace {

using namespace std::chrono_literals;

/// Raw bytes ahead for each thread. With more, batches would leave the cache before they are used or their memory
/// reused.
constexpr uint64_t ahead_bytes = 2 * limits::MiB;
/// Handing a quicker batch to another thread costs more than it saves.
constexpr auto worth_a_thread = 8us;

}  // namespace

struct Loader::State {
  State(Dataset dataset, LoaderOptions options)
      : dataset(std::move(dataset)), options(std::move(options)), layout(this->dataset.layout(this->options.batch)) {}
  ~State() { Crew::get().cancel(this); }

  Schedule schedule_from(uint64_t position) const {
    return {position, dataset.size(), options.batch_size, options.rank, options.world_size, options.last};
  }

  std::span<const uint64_t> indices_of(uint64_t wanted_step) {
    const auto [first, end] = schedule.share(wanted_step);
    indices.resize(end - first);
    for (uint64_t i = first; i < end; ++i) indices[i - first] = options.shuffle ? permutation[i] : i;
    return indices;
  }

  size_t depth() const {
    const uint64_t element_bytes = dataset.info().raw_bytes / std::max<uint64_t>(dataset.size(), 1) + 1;
    const unsigned threads = core_share();
    const uint64_t fit = threads * ahead_bytes / element_bytes / options.batch_size;
    return std::clamp<uint64_t>(fit, dataset.source()->batches_ahead_min(), threads + 2);
  }

  void read_ahead(uint64_t first_step) {
    std::deque<std::shared_ptr<BatchJob>>& jobs = ahead.get();
    for (const size_t most = depth(); jobs.size() < most && first_step + jobs.size() < schedule.steps();) {
      jobs.push_back(std::make_shared<BatchJob>(dataset.source(), indices_of(first_step + jobs.size()), layout));
      Crew::get().post(jobs.back(), this);
    }
  }

  void drop_ahead() {
    Crew::get().cancel(this);
    ahead->clear();
  }

  Batch read_now() {
    const auto started = std::chrono::steady_clock::now();
    Batch batch = dataset.batch(indices_of(step), layout);
    note_time(std::chrono::steady_clock::now() - started);
    return batch;
  }

  Batch take() {
    std::deque<std::shared_ptr<BatchJob>>& jobs = ahead.get();
    if (batch_time >= worth_a_thread) read_ahead(step);
    if (jobs.empty()) return read_now();
    const std::shared_ptr<BatchJob> job = jobs.front();
    try {
      Crew::get().wait(job);
    } catch (const Error&) {
      // Reading it directly tries what can be tried, and words the error.
      drop_ahead();
      return read_now();
    } catch (const std::exception&) {
      drop_ahead();
      throw;
    }
    jobs.pop_front();
    note_time(job->busy_time());
    if (batch_time >= worth_a_thread) read_ahead(step + 1);
    return std::move(job->result);
  }

  void note_time(std::chrono::nanoseconds time) { batch_time += (time - batch_time) / 8; }

  const Dataset dataset;
  const LoaderOptions options;
  const std::shared_ptr<const BatchLayout> layout;

  uint64_t epoch = 0;
  uint64_t step = 0;
  Schedule schedule = schedule_from(0);
  Permutation permutation{dataset.size(), options.seed, epoch};

  /// The jobs for `step` and those after it.
  PerProcess<std::deque<std::shared_ptr<BatchJob>>> ahead;
  std::chrono::nanoseconds batch_time = 2 * worth_a_thread;
  std::vector<uint64_t> indices;
};

Loader::Loader(Dataset dataset, LoaderOptions options)
    : state_(std::make_unique<State>(std::move(dataset), std::move(options))) {}
Loader::Loader(Loader&&) noexcept = default;
Loader& Loader::operator=(Loader&&) noexcept = default;
Loader::~Loader() = default;

std::optional<Batch> Loader::next() {
  if (state_->step == state_->schedule.steps()) {
    seek(state_->epoch + 1);
    return std::nullopt;
  }
  Batch batch = state_->take();
  ++state_->step;
  return batch;
}

uint64_t Loader::size() const { return state_->schedule_from(0).steps(); }

uint64_t Loader::epoch() const { return state_->epoch; }

uint64_t Loader::position() const { return state_->schedule.position_after(state_->step); }

void Loader::seek(uint64_t epoch, uint64_t position) {
  State& state = *state_;
  if (position > state.dataset.size()) {
    fail(Code::invalid_argument, "position {} is past the end of an epoch of {} elements", position,
         state.dataset.size());
  }
  state.drop_ahead();
  state.epoch = epoch;
  state.step = 0;
  state.schedule = state.schedule_from(position);
  state.permutation = Permutation(state.dataset.size(), state.options.seed, epoch);
}

}  // namespace tensorstash
