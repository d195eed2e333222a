#pragma once

#include <filesystem>

namespace tensorstash::daemon {

/// Makes `destination` a store with what the one in `source` keeps, whether or not a daemon is serving that. At every
/// moment it holds each dataset whole, as of this backup or the one before. Throws DataLoss, after copying all the
/// rest, if a dataset's files are missing.
void back_up(const std::filesystem::path& source, const std::filesystem::path& destination);

}  // namespace tensorstash::daemon
