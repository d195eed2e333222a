#pragma once

#include "client/formats/format.h"

/// NumPy's .npy and .npz files.
namespace tensorstash::formats {

Format npy_format();
Format npz_format();

}  // namespace tensorstash::formats
