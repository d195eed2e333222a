#pragma once

#include "client/memory.h"
#include "client/python/runtime.h"
#include "codec/schema.h"

namespace tensorstash::python {

void start_values();

/// A block that arrays are to view. They share one Python object that owns it, made when the first needs it.
class ViewedBlock {
 public:
  explicit ViewedBlock(Block&& block) : block_(std::move(block)) {}
  nb::handle owner();

 private:
  Block block_;
  nb::object owner_;
};

/// The Python value of a field that lies in `block`. Arrays and tensors are writable views of it.
nb::object make_value(Form form, const Tensor& field, ViewedBlock& block);

}  // namespace tensorstash::python
