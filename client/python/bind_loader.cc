#include "client/loader.h"
#include "client/python/bindings.h"

namespace tensorstash::python {
namespace {

using namespace nb::literals;

/// Lays Python's loops over a Loader. A loop takes one epoch. The next loop takes the next epoch if this one was given
/// all of its batches, and otherwise the same epoch from its start.
class LoaderHandle {
 public:
  LoaderHandle(const Dataset& dataset, NamedLayout layout, const LoaderOptions& options)
      : loader_([&] { return Loader(dataset, options); }), layout_(std::move(layout)), size_(loader_->size()) {}

  uint64_t size() const { return size_; }

  uint64_t epoch() {
    const std::lock_guard turn(turns_);
    return loader_->epoch() + (given_ > 0 && given_ == size_ ? 1 : 0);
  }

  void set_epoch(nb::handle epoch) { seek(count_from(epoch, "the epoch")); }

  /// Returns the number of the new loop, which supersedes any other.
  uint64_t begin_loop() {
    seek(epoch());
    return ++loop_;
  }

  /// A null object at the end of the epoch.
  nb::object next(uint64_t loop) {
    std::optional<Batch> batch;
    {
      const std::lock_guard turn(turns_);
      if (loop != loop_) {
        fail(Code::invalid_argument, "a newer loop over this loader has begun; make a loader for each loop that runs");
      }
      batch = without_gil([&] { return loader_->next(); });
      given_ = batch ? given_ + 1 : 0;
    }
    return batch ? assembler_.batch(std::move(*batch), layout_) : nb::object();
  }

 private:
  void seek(uint64_t epoch) {
    const std::lock_guard turn(turns_);
    // Staying in place keeps the batches that were decoded ahead.
    if (given_ > 0 || epoch != loader_->epoch()) without_gil([&] { loader_->seek(epoch); });
    given_ = 0;
  }

  Native<Loader> loader_;
  NamedLayout layout_;
  Assembler assembler_;
  Turns turns_;
  uint64_t size_;
  /// Batches of this epoch.
  uint64_t given_ = 0;
  uint64_t loop_ = 0;
};

struct Loop {
  /// Null once the loop has ended.
  nb::object loader;
  uint64_t number = 0;
};

void open_loader(LoaderHandle* self, DatasetHandle& dataset, const NamedLayout& layout, nb::handle batch_size,
                 bool shuffle, uint64_t seed, nb::handle rank, nb::handle world_size, bool drop_last) {
  new (self) LoaderHandle(*dataset.dataset, layout,
                          {.batch_size = count_from(batch_size, "batch_size"),
                           .shuffle = shuffle,
                           .seed = seed,
                           .rank = count_from(rank, "rank"),
                           .world_size = count_from(world_size, "world_size"),
                           .last = drop_last ? Last::drop : Last::short_batch,
                           .batch = layout.layout()->options()});
}

Loop begin_loop(nb::pointer_and_handle<LoaderHandle> self) { return {nb::borrow(self.h), self.p->begin_loop()}; }

nb::object next_batch(Loop& self) {
  if (const nb::object loader = self.loader; loader.is_valid()) {
    if (nb::object batch = nb::inst_ptr<LoaderHandle>(loader)->next(self.number); batch.is_valid()) return batch;
    self.loader.reset();
  }
  throw nb::stop_iteration();
}

}  // namespace

void bind_loader(nb::module_& module) {
  nb::class_<Loop>(module, "Loop")
      .def("__iter__", [](nb::handle self) { return nb::borrow(self); })
      .def("__next__", next_batch);
  nb::class_<LoaderHandle>(module, "Loader")
      .def("__init__", open_loader, "dataset"_a, "layout"_a, "batch_size"_a.none(), "shuffle"_a, "seed"_a,
           "rank"_a.none(), "world_size"_a.none(), "drop_last"_a)
      .def("__len__", &LoaderHandle::size)
      .def("__iter__", begin_loop)
      .def_prop_ro("epoch", &LoaderHandle::epoch, "The epoch that the next batch belongs to.")
      .def("set_epoch", &LoaderHandle::set_epoch, "epoch"_a.none(), "Goes to the start of an epoch.");
}

}  // namespace tensorstash::python
