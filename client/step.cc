#include "client/step.h"

#include <algorithm>

namespace tensorstash {

uint64_t StepSize::elements_for(const View& view) const {
  return std::clamp<uint64_t>(bytes / view.element_bytes(), 1, elements_max);
}

void StepJob::allocate() {
  // A step that is only a little over is not worth cutting.
  const uint64_t bytes_max = 2 * step_.bytes;
  uint64_t total = 0;
  for (result = 0; result < size(); ++result) {
    const Row found = row(result);
    for (const Field& field : found.schema->fields()) total += field.size_bytes(found.extents);
    if (total > bytes_max && result > 0) return;
  }
}

bool may_be_uneven(const Summary& summary) {
  const auto is_uneven = [&](const Summary& child) {
    return child.elements < summary.elements || may_be_uneven(child);
  };
  return summary.kind == NodeKind::mixed || is_string(summary.dtype) ||
         std::ranges::count(summary.shape, Summary::varies) > 0 || std::ranges::any_of(summary.children, is_uneven);
}

}  // namespace tensorstash
