#pragma once

#include <cstdint>
#include <filesystem>

namespace tensorstash::command {

/// Copies a SavedModel's folder or file, or a MetaGraphDef, with its constants in the other byte order.
/// `to` appears whole or not at all. Returns how many tensors were swapped.
uint64_t swap_model_bytes(const std::filesystem::path& from, const std::filesystem::path& to, bool top_level,
                          bool force);

}  // namespace tensorstash::command
