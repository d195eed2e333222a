#include "client/loader.h"

#include <algorithm>
#include <deque>

#include "client/core_share.h"
#include "client/read_jobs.h"
#include "codec/error.h"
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
  State(View view, LoaderOptions options)
      : view(std::move(view)), options(std::move(options)), layout(this->view.layout(this->options.batch)) {}
  ~State() { Crew::get().cancel(this); }

  std::span<const uint64_t> indices_of(uint64_t wanted_step) {
    epoch.indices_of(wanted_step, indices);
    return indices;
  }

  size_t depth() const {
    const unsigned threads = core_share();
    const uint64_t fit = threads * ahead_bytes / view.element_bytes() / options.batch_size;
    return std::clamp<uint64_t>(fit, view.batches_ahead_min(), threads + 2);
  }

  void read_ahead(uint64_t first_step) {
    std::deque<std::shared_ptr<BatchJob>>& jobs = ahead.get();
    try {
      for (const size_t most = depth(); jobs.size() < most && first_step + jobs.size() < epoch.schedule().steps();) {
        const Wanted wanted(read, indices_of(first_step + jobs.size()), epoch.number());
        jobs.push_back(std::make_shared<BatchJob>(wanted, layout));
        Crew::get().post(jobs.back(), this);
      }
    } catch (const Error&) {
      return;  // It is for the step that needs those indices to fail.
    } catch (const std::exception&) {
      drop_ahead();
      throw;
    }
  }

  void drop_ahead() {
    Crew::get().cancel(this);
    ahead->clear();
  }

  Batch read_now() {
    const auto started = std::chrono::steady_clock::now();
    Batch batch = read.batch(indices_of(step), layout, epoch.number());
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

  const View view;
  const LoaderOptions options;
  const std::shared_ptr<const BatchLayout> layout;
  /// What the epoch's indices refer to.
  const View read = options.shuffle == Shuffle::blocks ? view.unrolled() : view;

  Epoch epoch{options, view, view.size(), 0, 0, {}};
  uint64_t step = 0;

  /// The jobs for `step` and those after it.
  PerProcess<std::deque<std::shared_ptr<BatchJob>>> ahead;
  std::chrono::nanoseconds batch_time = 2 * worth_a_thread;
  std::vector<uint64_t> indices;
};

Loader::Loader(View view, LoaderOptions options)
    : state_(std::make_unique<State>(std::move(view), std::move(options))) {}
Loader::Loader(Loader&&) noexcept = default;
Loader& Loader::operator=(Loader&&) noexcept = default;
Loader::~Loader() = default;

std::optional<Batch> Loader::next() {
  if (state_->step == state_->epoch.schedule().steps()) {
    seek(epoch() + 1);
    return std::nullopt;
  }
  Batch batch = state_->take();
  ++state_->step;
  return batch;
}

uint64_t Loader::size() const {
  const LoaderOptions& options = state_->options;
  return Schedule(0, state_->view.size(), options.batch_size, options.rank, options.world_size, options.last).steps();
}

uint64_t Loader::epoch() const { return state_->epoch.number(); }

uint64_t Loader::position() const { return state_->epoch.schedule().position_after(state_->step); }

std::vector<Phase> Loader::phases() const { return state_->epoch.phases_after(state_->step); }

void Loader::seek(uint64_t epoch, uint64_t position, std::vector<Phase> phases) {
  state_->epoch = Epoch(state_->options, state_->view, state_->view.size(), epoch, position, std::move(phases));
  state_->step = 0;
  state_->drop_ahead();
}

}  // namespace tensorstash
