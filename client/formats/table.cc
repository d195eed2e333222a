#include "client/formats/format.h"

namespace tensorstash::formats {

std::span<const Format> all_formats() {
  static const std::vector<Format> formats = {
      // One line for each format.
  };
  return formats;
}

}  // namespace tensorstash::formats
