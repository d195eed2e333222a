#include "client/python/flat_bytes.h"

#include <algorithm>

#include "client/python/assembler.h"
#include "client/python/flattener.h"
#include "codec/checksum.h"

namespace tensorstash::python {
namespace {

using namespace nb::literals;

nb::object flatten(nb::handle element) {
  Flattener flattener;
  flattener.add_value(element);
  flattener.end_element();
  flattener.lay_out();
  Buffer head;
  head.put_sized(flattener.schema(0));
  uint64_t data_bytes = 0;
  for (const Tensor& field : flattener.fields(0)) {
    for (const uint64_t dimension : field.shape) head.put_varint(dimension);
    head.put_varint(field.data.size());
    data_bytes += field.data.size();
  }
  nb::object flat = owned(PyBytes_FromStringAndSize(nullptr, static_cast<Py_ssize_t>(head.size() + data_bytes)));
  auto* out = std::copy_n(head.data(), head.size(), reinterpret_cast<uint8_t*>(PyBytes_AS_STRING(flat.ptr())));
  for (const Tensor& field : flattener.fields(0)) out = std::copy_n(field.data.data(), field.data.size(), out);
  return flat;
}

nb::object unflatten(const nb::bytes& flat) {
  // Never destroyed, since static destructors run after the interpreter has gone.
  static auto* const assembler = new Assembler;
  Element element;
  for_each_flat(bytes_of(view_of_bytes(flat)), [&](const auto& schema, std::span<const Tensor> fields) {
    element = {schema};
    for (const Tensor& field : fields) {
      element.extents.insert(element.extents.end(), field.shape.begin(), field.shape.end());
      element.extents.push_back(field.data.size());
      std::copy_n(field.data.data(), field.data.size(),
                  element.blocks.emplace_back(allocate_block(field.data.size())).get());
    }
  });
  if (!element.schema) fail(Code::invalid_argument, "the bytes hold no element");
  return assembler->element(std::move(element));
}

nb::dict field_digests(const nb::bytes& flat) {
  nb::dict digests;
  for_each_flat(bytes_of(view_of_bytes(flat)), [&](const auto& schema, std::span<const Tensor> fields) {
    for (size_t i = 0; i < fields.size(); ++i) {
      const Field& field = schema->fields()[i];
      const nb::object path = make_str(schema->path(field.node));
      // Keys with slashes can give two fields one path.
      digests[path] =
          nb::make_tuple(digests.get(path, nb::none()), static_cast<int>(field.form), static_cast<int>(field.dtype),
                         make_str(describe(fields[i].shape)), hash_of(fields[i].data));
    }
  });
  return digests;
}

}  // namespace

void for_each_flat(Bytes flat, const FlatVisitor& visit) {
  thread_local std::shared_ptr<const Schema> latest;
  std::vector<uint64_t> extents;
  std::vector<Tensor> fields;
  for (ByteReader in(flat); !in.empty();) {
    const Bytes serialized = in.sized();
    if (!latest || text_of(latest->serialized()) != text_of(serialized))
      latest = std::make_shared<const Schema>(serialized);
    const std::shared_ptr<const Schema> schema = latest;
    extents.resize(schema->extent_count());
    for (uint64_t& extent : extents) extent = in.varint();
    schema->check_extents(extents.data(), Code::data_loss);
    fields.clear();
    for (const Field& field : schema->fields()) {
      fields.push_back({field.dtype, field.shape(extents.data()), in.take(field.size_bytes(extents.data()))});
    }
    visit(schema, fields);
  }
}

void bind_flat_bytes(nb::module_& module) {
  module.def("flatten", flatten, "element"_a.none(), "A copy of an element, as bytes.");
  module.def("unflatten", unflatten, "flat"_a, "The element, as it would be read back from a dataset.");
  module.def("field_digests", field_digests, "flat"_a, "By path, values that are equal where the fields are.");
}

}  // namespace tensorstash::python
