#include "client/loader.h"
#include "client/python/batcher.h"
#include "client/python/bindings.h"
#include "client/python/indices.h"

namespace tensorstash::python {
namespace {

using namespace nb::literals;

Last last_from(bool drop) { return drop ? Last::drop : Last::short_batch; }

void open_order(LoaderOptions* self, nb::handle batch_size, Shuffle shuffle, nb::handle window, uint64_t seed,
                nb::handle rank, nb::handle world_size, bool drop_last) {
  new (self)
      LoaderOptions{.batch_size = count_from(batch_size, "batch_size"),
                    .shuffle = shuffle,
                    .window_bytes = window.is_none() ? std::nullopt : std::optional(count_from(window, "window")),
                    .seed = seed,
                    .rank = count_from(rank, "rank"),
                    .world_size = count_from(world_size, "world_size"),
                    .last = last_from(drop_last)};
}

std::vector<Phase> phases_from(nb::handle list) {
  std::vector<Phase> phases;
  for (const nb::handle phase : list) {
    phases.push_back({count_from(phase[0], "a phase's world size"), count_from(phase[1], "a phase's batch size"),
                      last_from(nb::cast<bool>(phase[2])), count_from(phase[3], "a phase's position")});
  }
  return phases;
}

class EpochHandle {
 public:
  EpochHandle(const LoaderOptions& order, ViewHandle* stored, uint64_t length, uint64_t number, uint64_t position,
              nb::handle phases)
      : epoch_([&, earlier = phases_from(phases)] {
          return Epoch(order, stored != nullptr ? std::optional(*stored->view) : std::nullopt, length, number, position,
                       earlier);
        }) {}

  uint64_t steps() { return epoch_->schedule().steps(); }
  uint64_t room_bytes_needed() { return epoch_->room_bytes_needed(); }
  uint64_t position_after(uint64_t steps) { return epoch_->schedule().position_after(steps); }

  nb::object phases_after(uint64_t steps) {
    const std::vector<Phase> phases = epoch_->phases_after(steps);
    return make_list(phases.size(), [&](size_t i) {
      return nb::make_tuple(phases[i].world_size, phases[i].batch_size, phases[i].last == Last::drop, phases[i].end);
    });
  }

  nb::object indices_of(uint64_t step) {
    std::vector<uint64_t> indices;
    if (step < steps()) {
      const std::lock_guard turn(turns_);
      without_gil([&] { epoch_->indices_of(step, indices); });
    }
    return list_of(indices);
  }

 private:
  Native<Epoch> epoch_;
  Turns turns_;
};

class LoaderHandle {
 public:
  LoaderHandle(ViewHandle& view, Batcher& batcher, const LoaderOptions& order)
      : batcher_(batcher), loader_([&] {
          LoaderOptions options = order;
          options.batch = batcher.options();
          return Loader(*view.view, std::move(options));
        }) {}

  void seek(uint64_t epoch, uint64_t position, nb::handle phases) {
    std::vector<Phase> earlier = phases_from(phases);
    const std::lock_guard turn(turns_);
    without_gil([&] { loader_->seek(epoch, position, std::move(earlier)); });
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
  nb::enum_<Shuffle>(module, "Shuffle")
      .value("none", Shuffle::none)
      .value("full", Shuffle::full)
      .value("blocks", Shuffle::blocks);
  nb::class_<LoaderOptions>(module, "Order")
      .def("__init__", open_order, "batch_size"_a.none(), "shuffle"_a, "window"_a.none(), "seed"_a, "rank"_a.none(),
           "world_size"_a.none(), "drop_last"_a);
  nb::class_<EpochHandle>(module, "Epoch")
      .def(nb::init<const LoaderOptions&, ViewHandle*, uint64_t, uint64_t, uint64_t, nb::handle>(), "order"_a,
           "stored"_a.none(), "length"_a, "number"_a, "position"_a, "phases"_a)
      .def("steps", &EpochHandle::steps)
      .def("position_after", &EpochHandle::position_after)
      .def("room_bytes_needed", &EpochHandle::room_bytes_needed)
      .def("phases_after", &EpochHandle::phases_after)
      .def("indices_of", &EpochHandle::indices_of);
  nb::class_<LoaderHandle>(module, "Loader")
      .def(nb::init<ViewHandle&, Batcher&, const LoaderOptions&>(), nb::keep_alive<1, 3>())
      .def("seek", &LoaderHandle::seek)
      .def("next", &LoaderHandle::next);
}

}  // namespace tensorstash::python
