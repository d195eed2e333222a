#include "client/python/batcher.h"

#include "client/collate.h"
#include "client/python/flat_elements.h"
#include "system/fd.h"

namespace tensorstash::python {
namespace {

/// A place in a file that one process writes and another then reads.
class FileCursor {
 public:
  explicit FileCursor(int file) : file_(file) {}
  void write(Bytes bytes) { move(::pwrite, bytes); }
  void read(MutableBytes bytes) { move(::pread, bytes); }

 private:
  template <typename Call, typename Span>
  void move(Call call, Span bytes) {
    while (!bytes.empty()) {
      const ssize_t moved = call(file_, bytes.data(), bytes.size(), offset_);
      if (moved <= 0) fail_errno("pass a batch between processes", moved < 0 ? errno : EIO);
      bytes = bytes.subspan(static_cast<size_t>(moved));
      offset_ += moved;
    }
  }

  int file_;
  off_t offset_ = 0;
};

/// All that `lay_out` needs to give the same columns again.
Buffer describe_rows(const Batch& batch) {
  Buffer out;
  out.put_varint(batch.structures.size());
  for (const Batch::Structure& structure : batch.structures) out.put_sized(structure.schema->serialized());
  for (const Batch::Row& row : batch.rows) {
    out.put_varint(row.index);
    out.put_varint(row.structure);
    for (size_t i = 0; i < batch.schema_of(row).extent_count(); ++i) out.put_varint(batch.extents_of(row)[i]);
  }
  return out;
}

Batch rows_from(ByteReader in) {
  std::vector<std::shared_ptr<const Schema>> schemas(in.varint(in.remaining(), "a number of schemas"));
  for (auto& schema : schemas) schema = std::make_shared<const Schema>(in.sized());
  Batch batch;
  for (std::vector<uint64_t> extents; !in.empty();) {
    const uint64_t index = in.varint();
    const std::shared_ptr<const Schema>& schema = schemas.at(in.varint());
    extents.resize(schema->extent_count());
    for (uint64_t& extent : extents) extent = in.varint();
    batch.add_row(index, schema, extents.data());
  }
  return batch;
}

struct FileHeader {
  uint64_t rows_bytes = 0;
  uint64_t kept_rows = 0;
};

}  // namespace

Batcher::Batcher(BatchOptions options, Tensors tensors) : options_(std::move(options)), tensors_(std::move(tensors)) {
  if (tensors_.allocate_pinned.is_valid()) {
    pinned_ = std::make_shared<PinnedStock>();
    options_.allocate = [stock = pinned_](size_t bytes) { return stock->take(bytes); };
  }
  open_layout_ = std::make_shared<const BatchLayout>(Summary(), options_, BatchLayout::Of::unknown_elements);
}

Batcher::~Batcher() {
  if (!pinned_) return;
  options_ = {};
  pinned_.reset();
  assembler_ = {};
  open_layout_.reset();
  layout_.reset();
  release_pinned();
}

nb::object Batcher::finish(Batch&& batch) {
  if (pinned_) pinned_->refill(tensors_.allocate_pinned);
  return assembler_.batch(std::move(batch), tensors_);
}

nb::object Batcher::read(const View& view, std::span<const uint64_t> indices, uint64_t epoch) {
  if (view_ != view) {
    layout_ = view.layout(options_);
    view_ = view;
  }
  return finish(without_gil([&, layout = layout_] { return view.batch(indices, layout, epoch); }));
}

Batch Batcher::collated(nb::handle elements, std::span<const uint64_t> indices) const {
  const FlatElements flat(elements);
  if (!indices.empty() && flat.size() != indices.size()) {
    fail(Code::invalid_argument, "{} elements were given for {} indices", flat.size(), indices.size());
  }
  return without_gil([&] {
    Batch batch;
    for (size_t i = 0; i < flat.size(); ++i) {
      batch.add_row(indices.empty() ? i : indices[i], flat.schema(i), flat.extents(i));
    }
    lay_out(batch, open_layout_);
    for (size_t i = 0; i < flat.size(); ++i) copy_row(batch, i, flat.fields(i));
    return batch;
  });
}

nb::object Batcher::collate(nb::handle elements, std::span<const uint64_t> indices) {
  Batch batch = collated(elements, indices);
  if (indices.empty()) batch.drop_rows();
  return finish(std::move(batch));
}

void Batcher::collate_to_file(nb::handle elements, std::span<const uint64_t> indices, int file) const {
  const Batch batch = collated(elements, indices);
  without_gil([&] {
    const Buffer rows = describe_rows(batch);
    Buffer header;
    header.put_fixed(FileHeader{rows.size(), indices.size()});
    FileCursor out(file);
    out.write(header.bytes());
    out.write(rows.bytes());
    for (const Batch::Column& column : batch.columns) out.write({column.block.get(), column.size_bytes});
  });
}

nb::object Batcher::from_file(int file) {
  return finish(without_gil([&] {
    FileCursor in(file);
    Buffer bytes;
    const auto read_bytes = [&](size_t size) {
      bytes.resize(size);
      in.read({bytes.data(), size});
      return ByteReader(bytes.bytes());
    };
    const auto header = read_bytes(sizeof(FileHeader)).fixed<FileHeader>();
    Batch batch = rows_from(read_bytes(header.rows_bytes));
    lay_out(batch, open_layout_);
    for (const Batch::Column& column : batch.columns) in.read({column.block.get(), column.size_bytes});
    if (header.kept_rows == 0) batch.drop_rows();
    return batch;
  }));
}

}  // namespace tensorstash::python
