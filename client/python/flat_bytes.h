#pragma once

#include "client/python/runtime.h"
#include "client/writer.h"

/// Elements as plain bytes, which can be joined and passed to another process. Each is a header of codec/stream.h that
/// spells its schema out, then its fields' data.
namespace tensorstash::python {

nb::object flatten(nb::handle element);

/// Needs no GIL. Throws DataLoss if the bytes are malformed.
void append_flat(Writer& writer, Bytes flat);

}  // namespace tensorstash::python
