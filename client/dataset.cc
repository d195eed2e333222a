#include "client/dataset.h"

#include <numeric>

#include "client/channel.h"
#include "client/interrupt.h"
#include "client/read_jobs.h"
#include "codec/checker.h"

namespace tensorstash {
namespace {

/// Raw bytes to verify at a time, and the most elements.
constexpr uint64_t verify_step_bytes = 32 << 20;
constexpr uint64_t verify_step_elements = 4096;

/// Decodes every field, and keeps those that the sparse checks read.
class VerifyJob final : public ReadJob {
 public:
  VerifyJob(const Wanted& wanted, Checker* checker) : ReadJob(wanted), checker_(*checker) {}

  /// Once the job is done.
  void run_checks(Verification& out) {
    std::vector<Tensor> fields;
    for (const auto& [index, element] : kept_) {
      fields.assign(element.blocks.size(), {});
      for (size_t i = 0; i < fields.size(); ++i) {
        if (element.blocks[i]) fields[i] = element.field(i);
      }
      try {
        checker_.check(element.schema, index, element.extents.data(), fields);
      } catch (const Error& error) {
        out.bad_elements.push_back({index, error.what()});
      }
    }
  }

 private:
  void allocate() override {
    if (!checker_.is_active()) return;
    for (size_t i = 0; i < size(); ++i) {
      const Row found = row(i);
      Element element{found.schema, {found.extents, found.extents + found.schema->extent_count()}};
      element.blocks.resize(found.schema->fields().size());
      for (const uint32_t position : checker_.fields_read(found.schema)) {
        element.blocks[position] = allocate_block(found.schema->fields()[position].size_bytes(found.extents));
        targets_of(i)[position] = element.blocks[position].get();
      }
      kept_.emplace_back(found.index, std::move(element));
    }
  }

  Checker& checker_;
  std::vector<std::pair<uint64_t, Element>> kept_;
};

/// Halves a run that fails, so that a few bad elements cost little more than none.
void verify_run(const std::shared_ptr<Source>& source, std::span<const uint64_t> indices, Checker& checker,
                Verification& out) {
  try {
    const auto job = std::make_shared<VerifyJob>(Wanted(source, indices), &checker);
    Crew::run(job);
    job->run_checks(out);
  } catch (const Error& error) {
    if (error.code() != Code::data_loss) throw;
    if (indices.size() == 1) return out.bad_elements.push_back({indices[0], error.what()});
    check_interrupt();
    verify_run(source, indices.first(indices.size() / 2), checker, out);
    verify_run(source, indices.subspan(indices.size() / 2), checker, out);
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
  Checker checker(info().checks);
  std::vector<uint64_t> indices;
  for (uint64_t done = 0; done < size();) {
    indices.resize(std::min(step, size() - done));
    std::iota(indices.begin(), indices.end(), done);
    verify_run(source_, indices, checker, result);
    done += indices.size();
    if (progress) progress(done);
    check_interrupt();
  }
  return result;
}

}  // namespace tensorstash
