#pragma once

#include "client/read_job.h"

/// The kinds of ReadJob.
namespace tensorstash {

class ElementsJob final : public ReadJob {
 public:
  using ReadJob::ReadJob;
  std::vector<Element> result;

 private:
  bool is_use() const override { return true; }
  void allocate() override;
};

class BatchJob final : public ReadJob {
 public:
  BatchJob(const Wanted& wanted, std::shared_ptr<const BatchLayout> layout);
  Batch result;

 private:
  const Selection& selection() const override { return layout_->selection(); }
  bool is_use() const override { return !empty_; }
  void allocate() override;

  const std::shared_ptr<const BatchLayout> layout_;
  const bool empty_;
};

/// Reads part of one field of one element.
class SliceJob final : public ReadJob {
 public:
  SliceJob(const Wanted& wanted, std::string_view path, std::span<const Slice> slices);
  Element result;

 private:
  const Selection& selection() const override { return selection_; }
  bool is_use() const override { return true; }
  void allocate() override;

  const std::string path_;
  const Selection selection_;
};

/// Adds one field's shapes to `out`, and decodes nothing.
class DocumentsJob final : public ReadJob {
 public:
  DocumentsJob(const Wanted& wanted, std::string_view path, Documents* out)
      : ReadJob(wanted), finder_(path), out_(out) {}

 private:
  const Selection& selection() const override { return nothing_; }
  void allocate() override;

  const Selection nothing_{std::vector<std::string>()};
  FieldFinder finder_;
  Documents* const out_;
};

}  // namespace tensorstash
