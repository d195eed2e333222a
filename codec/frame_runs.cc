#include "codec/frame_runs.h"

#include "codec/byte_order.h"

namespace tensorstash {

void swap_element(const RawFrame& frame, const RawFrame::Element& element, MutableBytes payload) {
  const std::vector<Field>& fields = frame.schemas[element.schema]->fields();
  for_each_run(frame, element, [&](uint32_t position, Bytes run) {
    swap_bytes(fields[position].dtype, payload.subspan(static_cast<size_t>(run.data() - payload.data()), run.size()));
  });
}

}  // namespace tensorstash
