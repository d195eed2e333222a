#include "client/dataset.h"

#include <numeric>

#include "client/channel.h"
#include "client/interrupt.h"
#include "client/read_jobs.h"
#include "client/step.h"
#include "codec/checker.h"
#include "codec/limits.h"

namespace tensorstash {
namespace {

constexpr StepSize verify_step{32 * limits::MiB, 4096};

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

class Verifier {
 public:
  Verifier(const std::shared_ptr<Source>& source, const std::function<void(uint64_t)>& progress, Verification& out)
      : source_(source), progress_(progress), out_(out) {}

  /// Halves a run that is too large or that fails, so that a few bad elements cost little more than none.
  void verify(std::span<const uint64_t> indices) {
    check_interrupt();
    if (!verify_at_once(indices)) {
      verify(indices.first(indices.size() / 2));
      verify(indices.subspan(indices.size() / 2));
    } else if (progress_) {
      progress_(indices.back() + 1);
    }
  }

 private:
  /// Never false for a single element.
  bool verify_at_once(std::span<const uint64_t> indices) try {
    const Wanted wanted(source_, indices);
    if (uneven_ && indices.size() > 1) {
      const auto step = std::make_shared<StepJob>(wanted, verify_step);
      Crew::run(step);
      if (step->result < indices.size()) return false;
    }
    const auto job = std::make_shared<VerifyJob>(wanted, &checker_);
    Crew::run(job);
    job->run_checks(out_);
    return true;
  } catch (const Error& error) {
    if (error.code() != Code::data_loss) throw;
    if (indices.size() == 1) out_.bad_elements.push_back({indices[0], error.what()});
    return indices.size() == 1;
  }

  const std::shared_ptr<Source>& source_;
  const std::function<void(uint64_t)>& progress_;
  Verification& out_;
  Checker checker_{source_->info().checks};
  const bool uneven_ = may_be_uneven(source_->info().summary);
};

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
  const uint64_t step = verify_step.elements_for(*this);
  Verifier verifier(source_, progress, result);
  std::vector<uint64_t> indices;
  for (uint64_t done = 0; done < size(); done += indices.size()) {
    indices.resize(std::min(step, size() - done));
    std::iota(indices.begin(), indices.end(), done);
    verifier.verify(indices);
  }
  return result;
}

}  // namespace tensorstash
