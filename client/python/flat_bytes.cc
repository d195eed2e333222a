#include "client/python/flat_bytes.h"

#include "client/python/flat_elements.h"
#include "codec/stream.h"

namespace tensorstash::python {

nb::object flatten(nb::handle element) {
  const FlatElements flat(nb::make_tuple(element));
  Buffer header;
  HeaderWriter().put(flat.schema(0), 0, flat.extents(0), header);
  uint64_t size = header.size();
  for (const Tensor& field : flat.fields(0)) size += field.data.size();
  nb::object bytes = owned(PyBytes_FromStringAndSize(nullptr, static_cast<Py_ssize_t>(size)));
  auto* out = copy_bytes(header.bytes(), reinterpret_cast<uint8_t*>(PyBytes_AS_STRING(bytes.ptr())));
  for (const Tensor& field : flat.fields(0)) out = copy_bytes(field.data, out);
  return bytes;
}

void append_flat(Writer& writer, Bytes flat) {
  std::vector<std::shared_ptr<const Schema>> schemas;
  std::vector<uint64_t> extents;
  std::vector<Tensor> fields;
  for (ByteReader in(flat); !in.empty(); schemas.clear(), extents.clear(), fields.clear()) {
    read_header(in, schemas, extents);
    for (const Field& field : schemas.front()->fields()) {
      fields.push_back({field.dtype, field.shape(extents.data()), in.take(field.size_bytes(extents.data()))});
    }
    writer.append(schemas.front()->serialized(), fields);
  }
}

}  // namespace tensorstash::python
