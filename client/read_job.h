#pragma once

#include <memory>
#include <vector>

#include "client/batch.h"
#include "client/crew.h"
#include "client/element.h"
#include "client/source.h"

namespace tensorstash {

/// Reads some elements: fetches and checks their records, has a subclass allocate, then decodes chunks in parallel.
class ReadJob : public Job {
 public:
  /// Throws std::out_of_range for an index past the end.
  ReadJob(std::shared_ptr<Source> source, std::span<const uint64_t> indices);
  ~ReadJob() override;

  std::span<const uint64_t> indices() const;

 protected:
  virtual const Selection& selection() const;
  /// Sets where each field goes in `field_data`, which starts all null. Null fields are verified and discarded.
  virtual void allocate(const RecordSet& records, std::vector<uint8_t*>& field_data) = 0;

 private:
  struct Workspace;
  struct Spares;

  size_t prepare() final;
  void do_piece(size_t piece) final;

  const std::shared_ptr<Source> source_;
  std::unique_ptr<Workspace> workspace_;
};

class ElementsJob final : public ReadJob {
 public:
  using ReadJob::ReadJob;
  std::vector<Element> result;

 private:
  void allocate(const RecordSet& records, std::vector<uint8_t*>& field_data) override;
};

class BatchJob final : public ReadJob {
 public:
  BatchJob(std::shared_ptr<Source> source, std::span<const uint64_t> indices,
           std::shared_ptr<const BatchLayout> layout);
  Batch result;

 private:
  const Selection& selection() const override { return result.layout->options().fields; }
  void allocate(const RecordSet& records, std::vector<uint8_t*>& field_data) override;
};

/// Keeps nothing, so it verifies elements of any size in little memory.
class VerifyJob final : public ReadJob {
 public:
  using ReadJob::ReadJob;

 private:
  void allocate(const RecordSet& /*records*/, std::vector<uint8_t*>& /*field_data*/) override {}
};

}  // namespace tensorstash
