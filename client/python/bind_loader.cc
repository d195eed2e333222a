#include "client/loader.h"
#include "client/python/batcher.h"
#include "client/python/bindings.h"

namespace tensorstash::python {
namespace {

using namespace nb::literals;

void open_order(LoaderOptions* self, nb::handle batch_size, bool shuffle, uint64_t seed, nb::handle rank,
                nb::handle world_size, bool drop_last) {
  new (self) LoaderOptions{.batch_size = count_from(batch_size, "batch_size"),
                           .shuffle = shuffle,
                           .seed = seed,
                           .rank = count_from(rank, "rank"),
                           .world_size = count_from(world_size, "world_size"),
                           .last = drop_last ? Last::drop : Last::short_batch};
}

nb::object indices_of(const Epoch& self, uint64_t step) {
  std::vector<uint64_t> indices;
  if (step < self.schedule().steps()) self.indices_of(step, indices);
  return make_list(indices.size(), [&](size_t i) { return nb::cast(indices[i]); });
}

class LoaderHandle {
 public:
  LoaderHandle(ViewHandle& view, Batcher& batcher, const LoaderOptions& order)
      : batcher_(batcher), loader_([&] {
          LoaderOptions options = order;
          options.batch = batcher.options();
          return Loader(*view.view, std::move(options));
        }) {}

  void seek(uint64_t epoch, uint64_t position) {
    const std::lock_guard turn(turns_);
    without_gil([&] { loader_->seek(epoch, position); });
  }

  nb::object next() {
    std::unique_lock turn(turns_);
    std::optional<Batch> batch = without_gil([&] { return loader_->next(); });
    turn.unlock();
    if (!batch) throw nb::stop_iteration();
    return batcher_.finish(std::move(*batch));
  }

 private:
  Batcher& batcher_;
  Native<Loader> loader_;
  Turns turns_;
};

}  // namespace

void bind_loader(nb::module_& module) {
  nb::class_<LoaderOptions>(module, "Order")
      .def("__init__", open_order, "batch_size"_a.none(), "shuffle"_a, "seed"_a, "rank"_a.none(), "world_size"_a.none(),
           "drop_last"_a);
  nb::class_<Epoch>(module, "Epoch")
      .def(nb::init<const LoaderOptions&, uint64_t, uint64_t, uint64_t>())
      .def("steps", [](const Epoch& self) { return self.schedule().steps(); })
      .def("position_after", [](const Epoch& self, uint64_t steps) { return self.schedule().position_after(steps); })
      .def("indices_of", indices_of);
  nb::class_<LoaderHandle>(module, "Loader")
      .def(nb::init<ViewHandle&, Batcher&, const LoaderOptions&>(), nb::keep_alive<1, 3>())
      .def("seek", &LoaderHandle::seek)
      .def("next", &LoaderHandle::next);
}

}  // namespace tensorstash::python
