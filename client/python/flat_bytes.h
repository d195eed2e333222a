#pragma once

#include <functional>

#include "client/python/runtime.h"
#include "codec/schema.h"

/// Elements as plain bytes, which can be kept, joined and passed to a process of the same program. Each is its schema,
/// its extents and its fields' data.
namespace tensorstash::python {

using FlatVisitor = std::function<void(const std::shared_ptr<const Schema>& schema, std::span<const Tensor> fields)>;

/// Needs no GIL. Throws DataLoss if the bytes are malformed.
void for_each_flat(Bytes flat, const FlatVisitor& visit);

void bind_flat_bytes(nb::module_& module);

}  // namespace tensorstash::python
