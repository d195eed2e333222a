#pragma once

#include <random>

#include "tests/store/support/rig.h"

namespace tensorstash::test {

/// Works on a real folder, and keeps track of what a power cut would leave of it. It promises no more than POSIX does:
/// a file's sync covers its content, a folder's covers its entries, and all else may land in part and in any order.
class SimulatedDisk : public Disk {
 public:
  struct Call {
    /// The method's name; "create" for an `open` that makes a file.
    std::string_view name;
    Path path;
  };
  /// What becomes of the changes that were not synced.
  enum class Fate : uint8_t { dropped, kept, entries_kept, torn };

  /// All that is in `root` counts as durable.
  explicit SimulatedDisk(Path root);

  /// Runs before each call, and gives the errno to fail it with, or 0. A failed write lands in part. A failed sync
  /// forgets its dirty data, as Linux does: reads still see it, and no later sync writes it.
  std::function<int(const Call&)> before = [](const Call&) { return 0; };
  /// Picks syncs that report success and do nothing.
  std::function<bool(const Call&)> ignores = [](const Call&) { return false; };
  /// While set, calls fail with no effect at all, as if their process were gone.
  bool killed = false;

  /// Fills the empty folder `to` with what a power cut at this moment might leave.
  void cut_power(const Path& to, Fate fate, uint64_t seed) const;

  daemon::File open(const Path& path) override;
  void write(const daemon::File& file, uint64_t offset, Bytes bytes) override;
  void truncate(const daemon::File& file, uint64_t size) override;
  void sync(const daemon::File& file) override;
  void make_folder(const Path& path) override;
  void link(const Path& existing, const Path& path) override;
  void rename(const Path& from, const Path& to) override;
  void remove(const Path& path) override;
  void sync_folder(const Path& path) override;

 private:
  struct Inode;
  using Entries = std::map<std::string, std::shared_ptr<Inode>>;
  struct Write {
    uint64_t offset = 0;
    /// Nothing stands for a resize to `offset`.
    std::optional<std::string> bytes;

    void apply(std::string& content) const;
  };
  struct Inode {
    bool is_folder = false;
    std::string durable_content;
    std::vector<Write> writes;
    Entries entries;
    Entries durable_entries;
    /// Each is atomic. A null inode removes the name.
    std::vector<Entries> entry_changes;
  };
  struct Cut;

  static std::shared_ptr<Inode> load(const Path& path, std::map<uint64_t, std::shared_ptr<Inode>>& by_number);
  std::shared_ptr<Inode> find(const Path& path) const;
  void change(const Path& folder, const Entries& entries);
  /// Throws if the call is to fail, after running `on_failure`.
  void begin(const Call& call, const std::function<void()>& on_failure = {}) const;

  const Path root_path_;
  std::shared_ptr<Inode> root_;
  std::map<int, std::shared_ptr<Inode>> by_descriptor_;
};

}  // namespace tensorstash::test
