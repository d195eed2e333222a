#include "codec/frame_runs.h"

#include "codec/byte_order.h"
#include "codec/fail.h"

namespace tensorstash {
namespace {

/// Catches a writer that has swapped the lengths too.
void check_string_lengths(const Tensor& strings, uint64_t index, const Schema& schema, const Field& field) try {
  check_strings(strings);
} catch (const Error&) {
  fail(Code::invalid_argument, "element {}: the lengths in field {} do not fit its strings; they must be little-endian",
       index, quote(schema.path(field.node)));
}

}  // namespace

void swap_element(const RawFrame& frame, const RawFrame::Element& element, MutableBytes payload) {
  const Schema& schema = *frame.schemas[element.schema];
  const uint64_t* const extents = frame.extents.data() + element.first_extent;
  for_each_run(frame, element, [&](uint32_t position, Bytes run) {
    const Field& field = schema.fields()[position];
    swap_bytes(field.dtype, payload.subspan(static_cast<size_t>(run.data() - payload.data()), run.size()));
    if (is_string(field.dtype) && field.rank > 0 && run.size() == field.size_bytes(extents)) {
      check_string_lengths({field.dtype, field.shape(extents), run}, element.index, schema, field);
    }
  });
}

}  // namespace tensorstash
