#include "client/dataset.h"

#include <numeric>

#include "client/channel.h"
#include "client/interrupt.h"
#include "client/read_jobs.h"

namespace tensorstash {
namespace {

/// Raw bytes to verify at a time, and the most elements.
constexpr uint64_t verify_step_bytes = 32 << 20;
constexpr uint64_t verify_step_elements = 4096;

/// Halves a run that fails, so that a few bad elements cost little more than none.
void verify_run(const std::shared_ptr<Source>& source, std::span<const uint64_t> indices, Verification& out) {
  try {
    Crew::run(std::make_shared<VerifyJob>(Wanted(source, indices)));
  } catch (const Error& error) {
    if (error.code() != Code::data_loss) throw;
    if (indices.size() == 1) return out.bad_elements.push_back({indices[0], error.what()});
    check_interrupt();
    verify_run(source, indices.first(indices.size() / 2), out);
    verify_run(source, indices.subspan(indices.size() / 2), out);
  }
}

}  // namespace

Dataset::Dataset(std::shared_ptr<Source> source) : source_(std::move(source)) {}

const DatasetInfo& Dataset::info() const { return source_->info(); }

Element Dataset::operator[](uint64_t index) const { return std::move(elements({&index, 1}).front()); }

std::vector<Element> Dataset::elements(std::span<const uint64_t> indices) const {
  return std::move(run_recovering<ElementsJob>(Wanted(source_, indices))->result);
}

std::shared_ptr<const BatchLayout> Dataset::layout(const BatchOptions& options) const {
  return std::make_shared<const BatchLayout>(info().summary, options);
}

Batch Dataset::batch(std::span<const uint64_t> indices, std::shared_ptr<const BatchLayout> layout) const {
  if (!layout) layout = this->layout();
  return std::move(run_recovering<BatchJob>(Wanted(source_, indices), layout)->result);
}

Element Dataset::slice(uint64_t index, std::string_view path, std::span<const Slice> slices) const {
  return std::move(run_recovering<SliceJob>(Wanted(source_, {&index, 1}), path, slices)->result);
}

Verification Dataset::verify(const std::function<void(uint64_t)>& progress) const {
  Verification result;
  wire::Request request;
  request.set_check_files(info().version);
  const wire::Reply reply = source_->channel().call(request, nullptr, Channel::restart_time);
  result.bad_files.assign(reply.problems().begin(), reply.problems().end());

  source_->recover();
  const uint64_t mean_bytes = info().raw_bytes / std::max<uint64_t>(size(), 1) + 1;
  const uint64_t step = std::clamp<uint64_t>(verify_step_bytes / mean_bytes, 1, verify_step_elements);
  std::vector<uint64_t> indices;
  for (uint64_t done = 0; done < size();) {
    indices.resize(std::min(step, size() - done));
    std::iota(indices.begin(), indices.end(), done);
    verify_run(source_, indices, result);
    done += indices.size();
    if (progress) progress(done);
    check_interrupt();
  }
  return result;
}

}  // namespace tensorstash
