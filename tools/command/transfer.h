#pragma once

#include "client/formats/transfer.h"
#include "tools/command/arguments.h"

namespace tensorstash::command {

/// These show a bar on a terminal. A signal that would end the command does so only after the work has been undone.
Imported import_dataset(const Stash& stash, const std::string& name, const Arguments& arguments);
/// Returns how many elements it wrote.
uint64_t export_dataset(const Stash& stash, const std::string& name, const Arguments& arguments);

using Sync = Synced (Stash::*)(const std::string&, const SyncOptions&) const;
/// Pushes or pulls, with a bar too.
Synced sync_dataset(const Stash& stash, Sync sync, const std::string& name, bool force);

}  // namespace tensorstash::command
