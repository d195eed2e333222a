#pragma once

#include <memory>
#include <string>
#include <vector>

#include "client/dataset.h"
#include "client/status.h"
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
  /// For TLS: a file with the daemon's certificate or its issuer's. By default $TENSORSTASH_CA, else the system's.
  std::string ca;
  /// Whose datasets names mean: a user's name or number. By default the caller's own.
  std::string owner;
  /// For a folder: "s3://BUCKET/PREFIX" or "file:///PATH". By default $TENSORSTASH_REMOTE.
  std::string remote;
  /// What to start for a folder that nobody serves: a path, or a name to look for on $PATH.
  std::string daemon_program = "tensorstashd";
};

struct SyncOptions {
  /// Of a push: replaces whatever is in the remote, and sends everything again. Of a pull: replaces a local dataset
  /// that has not been pushed.
  bool force = false;
  /// Is told how many bytes are done, and of how many.
  std::function<void(uint64_t, uint64_t)> progress;
};

struct Synced {
  /// As in a listing.
  DatasetInfo info;
  /// Without what was there already.
  uint64_t moved_bytes = 0;
};

/// A client of one daemon. Cheap to copy, thread-safe and fork-safe.
class Stash {
 public:
  /// Joins the daemon of `folder`, and starts one if there is none. The folder is made if it is missing.
  static Stash serve(const std::string& folder, const ConnectOptions& options = {});
  /// Takes "unix:PATH", "tls://HOST:PORT", "tcp://HOST:PORT" on loopback, or "folder:PATH" for a folder that already
  /// holds a store. By default $TENSORSTASH_ADDRESS, else the system daemon's socket.
  static Stash connect(const std::string& address = {}, const ConnectOptions& options = {});

  /// Absolute, so that `connect` reaches the same daemon from any working folder.
  std::string address() const;

  /// A client of the same daemon, whose names mean that user's datasets and tokens.
  Stash of(const std::string& owner) const;

  Writer writer(const std::string& name, const WriterOptions& options = {}) const;
  /// The sealed version. Throws Incomplete if there is only a filling one, or else NotFound.
  /// Here and below, the name of some caches means the one that was opened last.
  Dataset dataset(const std::string& name) const;
  /// Exactly the version that DatasetInfo::version names. Throws NotFound if it is gone.
  /// Of a filling one it has what is durable by now, or with a fixed length whatever `progress` has shown as stored.
  Dataset dataset_version(const std::string& version) const;
  /// Has the daemon check a version's files, without opening it. For a filling one, that includes the checksums of its
  /// durable elements. Dataset::verify does the rest for a sealed one.
  Verification verify_files(const std::string& version) const;

  /// Of the version that is being written under `name`, or else of the one that `info` gives.
  Progress progress(const std::string& name) const;
  /// Throws NotFound if it was deleted or replaced before it was sealed. A fill that turned out to add nothing gives
  /// the sealed version that it extended.
  Progress version_progress(const std::string& version, std::span<const uint64_t> indices = {}) const;
  /// Waits for the turn called `name`, unless another client has finished `task` under it in the last `since`.
  Turn turn(const std::string& name, const std::string& task = {}, std::chrono::milliseconds since = {}) const;

  /// The sealed and filling versions that the caller may read, by name. Those of one owner, after `of`.
  std::vector<DatasetInfo> list() const;
  /// The sealed version, or else the filling one. Throws NotFound.
  DatasetInfo info(const std::string& name) const;
  /// The same, without asking the remote.
  DatasetInfo local_info(const std::string& name) const;
  /// Whether `name` has a sealed version.
  bool contains(const std::string& name) const;
  /// Deletes every version and shuts out their writers. Open readers carry on. Throws NotFound.
  void remove(const std::string& name) const;
  /// Sets what a user, a group or everyone may do with a name, until it is deleted.
  void share(const std::string& name, const Grant& grant) const;
  DaemonStatus status() const;

  /// Gives the secret, which the daemon does not keep. Tokens are managed only on the daemon's host.
  std::string create_token(const std::string& name, bool write = false) const;
  /// An admin gets everyone's.
  std::vector<TokenInfo> tokens() const;
  void revoke_token(const std::string& name) const;
  /// What TLS clients are to trust, as PEM.
  std::string certificate() const;

  // These need a daemon that has a remote. A push or pull that was cut short goes on where it stopped.

  /// Throws AlreadyExists if the remote has a version other than the one that this daemon last pushed or pulled.
  Synced push(const std::string& name, const SyncOptions& options = {}) const;
  /// Fetches all of it, and keeps it.
  Synced pull(const std::string& name, const SyncOptions& options = {}) const;
  std::vector<DatasetInfo> list_remote() const;
  void remove_remote(const std::string& name) const;
  /// Deletes abandoned uploads and replaced versions that are older than `age`. Returns how many bytes that freed.
  uint64_t clean_remote(std::chrono::seconds age = std::chrono::hours(24)) const;
  /// Waits until the other hosts have made their parts of a build, and the dataset has appeared. `progress` is told
  /// how many parts are there, and of how many.
  void await_parts(const std::string& name, const std::string& build_key, const HostPart& part,
                   const std::function<void(uint64_t, uint64_t)>& progress = {}) const;

  /// Closes idle connections. Everything stays usable, and connects again when it needs to.
  void disconnect() const;

 private:
  Stash(std::shared_ptr<Channel> channel, ReadPath read_path);

  std::shared_ptr<Channel> channel_;
  ReadPath read_path_;
};

}  // namespace tensorstash
