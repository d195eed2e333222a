#pragma once

#include <functional>
#include <span>

#include "client/stash.h"
#include "tools/command/arguments.h"

namespace tensorstash::command {

/// Answers the scripts in completions/. `words` are the arguments so far, unquoted, and the last is the one that is
/// being typed. Prints "files" or "words", then what that one could be: a line each, with any description after a tab.
void print_completions(std::span<const char* const> words, const std::function<Stash(const Arguments&)>& connect);

}  // namespace tensorstash::command
