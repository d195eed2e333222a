#pragma once

#include "client/formats/format.h"

/// Files of the safetensors library.
namespace tensorstash::formats {

Format safetensors_format();

}  // namespace tensorstash::formats
