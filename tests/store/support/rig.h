#pragma once

#include "daemon/store/folder_lock.h"
#include "daemon/store/store.h"
#include "tests/store/support/elements.h"

/// What the daemon's server and its clients do to a store, without the sockets.
namespace tensorstash::test {

using daemon::Disk;
using daemon::Path;
using daemon::Store;
using daemon::Version;
using Request = wire::Request::OpenWriter;

/// Whether TENSORSTASH_SOAK=1 asks for the exhaustive form of each test.
bool soaking();

/// A new folder in memory, which is removed in the end.
class TempFolder {
 public:
  TempFolder();
  TempFolder(const TempFolder&) = delete;
  ~TempFolder();
  const Path& path() const { return path_; }

 private:
  Path path_;
};

std::string read_file(const Path& path);
void write_file(const Path& path, std::string_view content);

/// Every file below a folder, by relative path.
using Files = std::map<Path, std::string>;
Files files_in(const Path& folder);
void write_files(const Path& folder, const Files& files);

struct OpenStore {
  OpenStore(Disk& disk, const Path& folder) : lock(disk, folder), store(disk, folder) {}
  daemon::Registry::Versions find(const std::string& name) { return store.registry().find({{name}}); }

  daemon::FolderLock lock;
  Store store;
};

Request request_for(const std::string& name, Request::Mode mode, std::optional<uint64_t> length = {});

/// A writer's connection, which abandons it in the end.
class Writer {
 public:
  Writer(Store& store, const Request& request);
  Writer(const Writer&) = delete;
  ~Writer();

  uint64_t first_index() const { return writer_->first_index(); }
  void put(const Elements& elements) { send(frame_of(elements)); }
  void put_in_pieces(uint64_t index, const Element& element);
  /// With a plan, the frame must suit `encode_with_plan`.
  void send(Buffer payload, const Plan* plan = nullptr);
  void flush() { store_.flush(*writer_); }
  void close() { store_.close(*writer_); }
  void abandon() { store_.abandon(*writer_); }
  void hang_up() { *hung_up_ = true; }
  std::vector<uint64_t> missing_runs() { return store_.missing_runs(*writer_); }

 private:
  Store& store_;
  std::shared_ptr<bool> hung_up_ = std::make_shared<bool>();
  std::shared_ptr<Store::Writer> writer_;
  std::shared_ptr<Catalog> catalog_;
  FrameParser parser_;
};

/// The elements that do not give DataLoss. Like a client, it asks for a repair before it believes one.
/// A filling version must have no writer.
Elements read_all(Version& version);

/// Small elements at the indices [first, end), which differ for each `seed`.
Elements small_elements(uint64_t first, uint64_t end, uint64_t seed = 0);

/// The error that `action` throws, as "Code: message", or nothing.
std::string error_of(const std::function<void()>& action);

/// Refuses to write while it is down, so that writers leave their segments unclosed, as in a killed daemon.
class SwitchedDisk : public Disk {
 public:
  void write(const daemon::File& file, uint64_t offset, Bytes bytes) override;
  bool down = false;
};

}  // namespace tensorstash::test
