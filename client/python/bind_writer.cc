#include <memory>

#include "client/python/bindings.h"
#include "client/python/flat_bytes.h"
#include "client/python/indices.h"
#include "client/python/rows.h"
#include "codec/limits.h"

namespace tensorstash::python {
namespace {

using namespace nb::literals;

/// Copying less than this is over sooner than other threads could make use of the GIL.
constexpr uint64_t brief_copy_bytes = 256 * limits::KiB;

WriterOptions writer_options(nb::handle mode, nb::handle codec, bool filters, nb::handle metadata, nb::handle length) {
  WriterOptions options{.mode = write_mode_named(Utf8(mode, "mode").view()),
                        .codec = codec_named(Utf8(codec, "codec").view()),
                        .filters = filters};
  if (!metadata.is_none()) options.metadata = Utf8(metadata, "metadata").string();
  if (!length.is_none()) options.length = count_from(length, "length");
  return options;
}

/// Takes what `tensorstash._checks.encode` gives.
std::vector<SparseCheck> checks_from(nb::handle encoded) {
  std::vector<SparseCheck> checks;
  for (const nb::handle item : encoded) {
    const auto path = [&](size_t position) { return Utf8(item[position], "a field's name").string(); };
    checks.push_back({.kind = static_cast<SparseCheck::Kind>(nb::cast<int>(item[0])),
                      .indices = path(1),
                      .bags = path(2),
                      .weights = item[3].is_none() ? std::nullopt : std::optional(path(3)),
                      .table_height = count_from(item[4], "table_height"),
                      .include_last_offset = nb::cast<bool>(item[5])});
  }
  return checks;
}

class WriterHandle {
 public:
  WriterHandle(const Stash& stash, const std::string& name, const WriterOptions& options)
      : writer_([&] { return stash.writer(name, options); }), length_(options.length) {}

  void append(nb::handle element) {
    store_one(element, [&](Bytes schema, std::span<const Tensor> fields) { writer_->append(schema, fields); });
  }

  void put(nb::handle index, nb::handle element) {
    const uint64_t position = index_from(index, fixed_length());
    store_one(element, [&](Bytes schema, std::span<const Tensor> fields) { writer_->put(position, schema, fields); });
  }

  void append_batch(nb::handle batch) {
    Rows rows(batch);
    store_all(rows, {}, [&](size_t /*row*/, Rows::Row element) {
      writer_->append(element.schema, element.fields, Writer::Checked::yes);
    });
  }

  void put_batch(nb::handle indices, nb::handle batch) {
    const std::vector<uint64_t> positions = indices_from(indices, fixed_length());
    Rows rows(batch);
    if (rows.size() != positions.size()) {
      fail(Code::invalid_argument, "there are {} indices for a batch of {} rows", positions.size(), rows.size());
    }
    store_all(rows, positions, [&](size_t row, Rows::Row element) {
      writer_->put(positions[row], element.schema, element.fields, Writer::Checked::yes);
    });
  }

  void append_flat(const nb::bytes& flat) {
    const Bytes bytes = bytes_of(view_of_bytes(flat));
    const std::lock_guard turn(turns_);
    without_gil([&] { python::append_flat(*writer_, bytes); });
  }

  void put_copy(uint64_t index, CopyHandle& copy) {
    const Element& element = copy.held();
    const std::lock_guard turn(turns_);
    without_gil([&] { writer_->put(index, element.schema->serialized(), element.fields()); });
  }

  nb::tuple claim(nb::handle indices, uint32_t samples) {
    const std::vector<uint64_t> positions = indices_from(indices, fixed_length());
    const Claims claims = waiting<&Writer::claim>(std::span(positions), samples);
    return nb::make_tuple(list_of(claims.mine), list_of(claims.awaited), list_of(claims.samples), claims.sealed,
                          claims.all_claimed);
  }

  nb::dict opened() { return info_as_dict(writer_->opened()); }
  bool is_open() { return waiting<&Writer::is_open>(); }

  /// Calls a method that may wait.
  template <auto method, typename... Args>
  std::invoke_result_t<decltype(method), Writer&, Args...> waiting(Args... args) {
    const std::lock_guard turn(turns_);
    return without_gil([&] { return ((*writer_).*method)(args...); });
  }

  nb::object missing() { return list_of(waiting<&Writer::missing>()); }

  void abandon() {
    waiting<&Writer::abandon>();
    // It never throws, so a signal handler's exception is still pending.
    if (PyErr_Occurred() != nullptr) throw nb::python_error();
  }

 private:
  uint64_t fixed_length() const {
    if (!length_) fail(Code::invalid_argument, "put needs a writer that was opened with length=; this one appends");
    return *length_;
  }

  template <typename Store>
  void store_one(nb::handle element, const Store& store) {
    const std::lock_guard turn(turns_);
    const auto clear = [](Flattener* used) { used->clear(); };
    const std::unique_ptr<Flattener, decltype(clear)> flat(&flattener_, clear);
    flat->add_value(element);
    flat->end_element();
    flat->lay_out();
    std::optional<GilReleased> released;
    if (flat->total_bytes() > brief_copy_bytes || writer_->may_block(flat->total_bytes())) released.emplace();
    store(flat->schema(0), flat->fields(0));
  }

  /// `indices` is empty for rows that are appended.
  template <typename Store>
  void store_all(Rows& rows, std::span<const uint64_t> indices, const Store& store) {
    const std::lock_guard turn(turns_);
    const GilReleased released;
    const size_t checked = writer_->checks_values() ? rows.size() : rows.distinct();
    for (size_t row = 0; row < checked; ++row) {
      const Rows::Row element = rows[row];
      writer_->check(indices.empty() ? row : indices[row], element.schema, element.fields);
    }
    for (size_t row = 0; row < rows.size(); ++row) store(row, rows[row]);
  }

  Native<Writer> writer_;
  std::optional<uint64_t> length_;
  Turns turns_;
  /// Kept for its buffers.
  Flattener flattener_;
};

void open_writer(WriterHandle* self, StashHandle& stash, nb::handle name, nb::handle mode, nb::handle codec,
                 bool filters, nb::handle metadata, nb::handle length, const char* cache_key, const char* version,
                 const char* build_key, const char* origin, nb::handle checks, nb::handle check_percent,
                 nb::handle part) {
  WriterOptions options = writer_options(mode, codec, filters, metadata, length);
  options.cache_key = cache_key;
  options.version = version;
  options.build_key = build_key;
  options.origin = origin;
  if (!checks.is_none()) options.checks = checks_from(checks);
  if (!check_percent.is_none()) options.check_percent = nb::cast<uint64_t>(check_percent);
  if (!part.is_none()) options.part = part_from(part);
  new (self) WriterHandle(*stash.stash, Utf8(name, "a dataset's name").string(), options);
}

}  // namespace

void bind_writer(nb::module_& module) {
  nb::class_<WriterHandle>(module, "Writer")
      .def("__init__", open_writer, "stash"_a, "name"_a.none(), "mode"_a.none(), "codec"_a.none(), "filters"_a,
           "metadata"_a.none(), "length"_a.none(), "cache_key"_a = "", "version"_a = "", "build_key"_a = "",
           "origin"_a = "", "checks"_a = nb::none(), "check_percent"_a = nb::none(), "part"_a = nb::none())
      .def("append", &WriterHandle::append, "element"_a.none(),
           "Checks and copies one element. If it is refused, nothing is stored and the writer stays usable.")
      .def("append_batch", &WriterHandle::append_batch, "batch"_a.none(),
           "Appends each row of a batch, such as `Dataset.batch` gives. If one row is refused, none is stored.")
      .def("put", &WriterHandle::put, "index"_a.none(), "element"_a.none(),
           "Stores an element at an index, for a writer with a length. The first value put there wins.")
      .def("put_batch", &WriterHandle::put_batch, "indices"_a.none(), "batch"_a.none(),
           "Puts each row of a batch at its index. If one row is refused, none is stored.")
      .def("missing", &WriterHandle::missing, "The indices that no writer has put yet.")
      .def("flush", &WriterHandle::waiting<&Writer::flush>, "Returns once all before it would survive power loss.")
      .def("close", &WriterHandle::waiting<&Writer::close>, "Flushes, seals and closes.")
      .def("abandon", &WriterHandle::abandon, "Closes without sealing, so that mode=\"resume\" can go on.")
      .def("__len__", &WriterHandle::waiting<&Writer::size>)
      .def("_append_flat", &WriterHandle::append_flat)
      .def("_put_copy", &WriterHandle::put_copy)
      .def("_claim", &WriterHandle::claim)
      .def("_push", &WriterHandle::waiting<&Writer::push>)
      .def("_checkpoint", &WriterHandle::waiting<&Writer::checkpoint, uint64_t>)
      .def("_opened", &WriterHandle::opened)
      .def("_is_open", &WriterHandle::is_open);
  module.def("flatten", flatten, "element"_a.none(), "A copy of an element, as bytes for `Writer._append_flat`.");
}

}  // namespace tensorstash::python
