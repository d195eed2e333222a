#pragma once

#include "client/formats/format.h"

/// WebDataset's tar shards.
namespace tensorstash::formats {

Format webdataset_format();

}  // namespace tensorstash::formats
