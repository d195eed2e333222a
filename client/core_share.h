#pragma once

namespace tensorstash {

/// This process's fair share of its cores, at least 1: they are divided among this user's processes that run on the
/// same cores and have called this lately. Cheap enough to call for every batch. Thread-safe.
unsigned core_share();

}  // namespace tensorstash
