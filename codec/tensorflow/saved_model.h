#pragma once

#include "codec/bytes.h"

namespace tensorstash::tf {

/// Changes the byte order of the Const tensors in the function library of a SavedModel or MetaGraphDef, and with
/// `top_level` of those in its graph too. Only their `tensor_content` changes, so doing it twice gives the original.
/// Returns how many tensors it swapped.
///
/// It changes nothing if it throws: DataLoss for what is neither message, Unimplemented for the content of a variant,
/// a resource or an unknown type, and OutOfRange for a size past a limit. Errors name the offset.
uint64_t swap_constants(MutableBytes model, bool top_level);

}  // namespace tensorstash::tf
