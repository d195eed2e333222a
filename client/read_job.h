#pragma once

#include <memory>
#include <vector>

#include "client/crew.h"
#include "client/source.h"
#include "client/view.h"

namespace tensorstash {

/// Some elements of a source or of a view. It only points to its arguments.
struct Wanted {
  Wanted(const std::shared_ptr<Source>& source, std::span<const uint64_t> indices)
      : source(&source), indices(indices) {}
  Wanted(const View& view, std::span<const uint64_t> indices, uint64_t epoch)
      : view(&view), indices(indices), epoch(epoch) {}

  uint64_t size() const { return view != nullptr ? view->size() : (*source)->info().length; }

  const std::shared_ptr<Source>* source = nullptr;
  const View* view = nullptr;
  std::span<const uint64_t> indices;
  uint64_t epoch = 0;
};

/// Reads some elements: fetches and checks their records, has a subclass allocate, then decodes chunks in parallel.
class ReadJob : public Job {
 public:
  /// Throws std::out_of_range for an index past the end.
  explicit ReadJob(const Wanted& wanted);
  ~ReadJob() override;

  /// After the job has failed with `damage`: has the source at fault recover, as the damage may be only in its index or
  /// in a mapping. If it cannot, or is among those `tried`, this throws the DataLoss with the dataset's name.
  void recover(const Error& damage, std::vector<Source*>& tried) const;

 protected:
  struct Row {
    uint64_t index;
    const std::shared_ptr<const Schema>& schema;
    const uint64_t* extents;
  };

  virtual const Selection& selection() const;
  /// Whether the daemon is to count it as use, which a check or a look at shapes is not.
  virtual bool is_use() const { return false; }
  /// Says where the rows' fields go, with the functions below. Other fields are verified and discarded.
  virtual void allocate() = 0;

  size_t size() const;
  Row row(size_t number) const;
  /// Where each of a row's fields starts; all null until they are set.
  std::span<uint8_t*> targets_of(size_t number);
  /// For a field that is not to be decoded whole into one run of memory.
  void send_through(size_t number, size_t position, Placement placement);

 private:
  struct Workspace;
  struct Spares;

  size_t prepare() final;
  void do_piece(size_t piece) final;

  const std::shared_ptr<Source> source_;
  const std::optional<View> view_;
  const uint64_t epoch_;
  std::unique_ptr<Workspace> workspace_;
  std::atomic<Source*> at_fault_ = nullptr;
};

/// Does a job now, and again after a recovery if it finds damage.
template <typename JobType, typename... Args>
std::shared_ptr<JobType> run_recovering(const Args&... args) {
  for (std::vector<Source*> tried;;) {
    auto job = std::make_shared<JobType>(args...);
    try {
      Crew::run(job);
      return job;
    } catch (const Error& error) {
      if (error.code() != Code::data_loss) throw;
      job->recover(error, tried);
    }
  }
}

}  // namespace tensorstash
