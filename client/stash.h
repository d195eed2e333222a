#pragma once

#include <memory>
#include <string>
#include <vector>

#include "client/dataset.h"
#include "client/turn.h"
#include "client/writer.h"

namespace tensorstash {

/// How elements reach a reader. All three give the same results.
enum class ReadPath : uint8_t {
  mapped,  ///< The daemon passes descriptors, and the reader decodes from the page cache. Over TCP, as `client`.
  client,  ///< Compressed records come over the socket.
  daemon,  ///< The daemon decodes, and tensors come over the socket.
};

/// Throws InvalidArgument, listing the choices, for an unknown name.
ReadPath read_path_named(std::string_view name);

struct ConnectOptions {
  ReadPath decode = ReadPath::mapped;
  /// For TCP. By default $TENSORSTASH_TOKEN.
  std::string token;
  /// What to start for a folder that nobody serves: a path, or a name to look for on $PATH.
  std::string daemon_program = "tensorstashd";
};

/// A client of one daemon. Cheap to copy, thread-safe and fork-safe.
class Stash {
 public:
  /// Joins the daemon of `folder`, and starts one if there is none. The folder is made if it is missing.
  static Stash serve(const std::string& folder, const ConnectOptions& options = {});
  /// Takes "unix:PATH", "tcp://HOST:PORT", or "folder:PATH" for a folder that already holds a store.
  /// By default $TENSORSTASH_ADDRESS, else the system daemon's socket.
  static Stash connect(const std::string& address = {}, const ConnectOptions& options = {});

  /// Absolute, so that `connect` reaches the same daemon from any working folder.
  std::string address() const;

  Writer writer(const std::string& name, const WriterOptions& options = {}) const;
  /// The sealed version. Throws Incomplete if there is only a filling one, or else NotFound.
  /// Here and below, the name of some caches means the one that was opened last.
  Dataset dataset(const std::string& name) const;
  /// Exactly the version that DatasetInfo::version names. Throws NotFound if it is gone.
  /// Of a filling one it has what is durable by now, or with a fixed length whatever `progress` has shown as stored.
  Dataset dataset_version(const std::string& version) const;

  /// Of the version that is being written under `name`, or else of the one that `info` gives.
  Progress progress(const std::string& name) const;
  /// Throws NotFound if it was deleted or replaced before it was sealed. A fill that turned out to add nothing gives
  /// the sealed version that it extended.
  Progress version_progress(const std::string& version, std::span<const uint64_t> indices = {}) const;
  /// Waits for the turn called `name`, unless another client has finished `task` under it in the last `since`.
  Turn turn(const std::string& name, const std::string& task = {}, std::chrono::milliseconds since = {}) const;

  /// Sealed and filling versions, by name.
  std::vector<DatasetInfo> list() const;
  /// The sealed version, or else the filling one. Throws NotFound.
  DatasetInfo info(const std::string& name) const;
  /// Whether `name` has a sealed version.
  bool contains(const std::string& name) const;
  /// Deletes every version and shuts out their writers. Open readers carry on. Throws NotFound.
  void remove(const std::string& name) const;
  DaemonStatus status() const;

  /// Closes idle connections. Everything stays usable, and connects again when it needs to.
  void disconnect() const;

 private:
  Stash(std::shared_ptr<Channel> channel, ReadPath read_path);

  std::shared_ptr<Channel> channel_;
  ReadPath read_path_;
};

}  // namespace tensorstash
