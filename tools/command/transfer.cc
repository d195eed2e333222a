#include "tools/command/transfer.h"

#include <csignal>

#include "client/interrupt.h"
#include "client/progress.h"
#include "tools/command/terminal.h"

namespace tensorstash::command {
namespace {

volatile std::sig_atomic_t received = 0;

template <typename Work>
auto with_bar_and_cleanup(const std::string& name, Work work) try {
  // A second signal ends the command at once.
  const auto note = [](int number) {
    received = number;
    std::signal(number, SIG_DFL);
  };
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    if (std::signal(number, note) == SIG_IGN) std::signal(number, SIG_IGN);
  }
  std::signal(SIGXFSZ, SIG_IGN);
  set_interrupt_check([] { return received != 0; });
  ProgressBar bar(shown(name));
  return work([&](uint64_t done, uint64_t total) { bar.show(done, total); });
} catch (const Interrupted&) {
  std::raise(received);
  throw;
}

}  // namespace

Imported import_dataset(const Stash& stash, const std::string& name, const Arguments& arguments) {
  const WriterOptions writer{.mode = write_mode_named(arguments.mode), .codec = codec_named(arguments.codec)};
  return with_bar_and_cleanup(name, [&](const ProgressCallback& progress) {
    return import_files(stash, name, {arguments.paths.begin(), arguments.paths.end()},
                        {arguments.format, writer, progress, arguments.fields});
  });
}

uint64_t export_dataset(const Stash& stash, const std::string& name, const Arguments& arguments) {
  const Dataset dataset = stash.dataset(name);
  with_bar_and_cleanup(name, [&](const ProgressCallback& progress) {
    export_files(dataset, arguments.paths[0], {arguments.format, arguments.force, progress});
  });
  return dataset.size();
}

Synced sync_dataset(const Stash& stash, Sync sync, const std::string& name, bool force) {
  return with_bar_and_cleanup(name, [&](const ProgressCallback& progress) {
    return (stash.*sync)(name, {force, progress});
  });
}

}  // namespace tensorstash::command
