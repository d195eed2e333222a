#pragma once

#include "client/batch.h"
#include "codec/window.h"

namespace tensorstash {

/// Of elements with one schema. An extent of all ones stands for a dimension that varies.
Summary summary_of(const Schema& schema, const uint64_t* extents, uint32_t node = 0);

/// Allocates the columns for a batch's rows, sets where each field goes, and writes the lengths, and the padding that
/// follows whole fields.
/// With an open layout, throws InvalidArgument if the rows cannot be stacked.
void lay_out(Batch& batch, std::shared_ptr<const BatchLayout> layout);

/// How to copy and pad a field, if padding sets its values apart.
std::optional<Placement> padded_placement(const Batch& batch, size_t row, size_t position);

/// Copies a row's fields, in the order of its schema, into a batch that has been laid out.
void copy_row(Batch& batch, size_t row, std::span<const Tensor> fields);

}  // namespace tensorstash
