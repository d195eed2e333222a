#include "tests/store/simulated_disk.h"

#include <sys/stat.h>

namespace tensorstash::test {
namespace {

namespace fs = std::filesystem;

template <typename Entries>
void apply_change(const Entries& change, Entries& entries) {
  for (const auto& [name, inode] : change) {
    entries.erase(name);
    if (inode) entries[name] = inode;
  }
}

}  // namespace

void SimulatedDisk::Write::apply(std::string& content) const {
  if (!bytes) return content.resize(offset);
  content.resize(std::max(content.size(), offset + bytes->size()));
  content.replace(offset, bytes->size(), *bytes);
}

struct SimulatedDisk::Cut {
  Fate fate;
  std::mt19937_64 random;
  std::map<const Inode*, Path> placed;

  void place_folder(const Inode& folder, const Path& path) {
    Entries entries = folder.durable_entries;
    for (const Entries& change : folder.entry_changes) {
      if (fate == Fate::torn ? random() % 2 == 0 : fate != Fate::dropped) apply_change(change, entries);
    }
    for (const auto& [name, inode] : entries) {
      const auto [first, is_first] = placed.emplace(inode.get(), path / name);
      if (inode->is_folder) {
        // A folder has one name, even if both its making and a later renaming of it have landed.
        if (!is_first) continue;
        fs::create_directory(path / name);
        place_folder(*inode, path / name);
      } else if (is_first) {
        write_file(path / name, content_of(*inode));
      } else {
        fs::create_hard_link(first->second, path / name);
      }
    }
  }

  std::string content_of(const Inode& file) {
    std::string content = file.durable_content;
    for (Write write : file.writes) {
      if (fate == Fate::torn ? random() % 4 == 0 : fate != Fate::kept) continue;
      if (fate == Fate::torn && write.bytes) tear(*write.bytes);
      write.apply(content);
    }
    return content;
  }

  /// Leaves the bytes whole, cuts them short, or puts zeros or garbage in a part of them.
  void tear(std::string& bytes) {
    const size_t begin = random() % (bytes.size() + 1);
    const size_t end = begin + random() % (bytes.size() - begin + 1);
    const uint64_t how = random() % 4;
    if (how == 1) return bytes.resize(begin);
    for (size_t i = begin; how > 1 && i < end; ++i) bytes[i] = static_cast<char>(how == 2 ? 0 : random());
  }
};

SimulatedDisk::SimulatedDisk(Path root) : root_path_(std::move(root)) {
  std::map<uint64_t, std::shared_ptr<Inode>> by_number;
  root_ = load(root_path_, by_number);
}

std::shared_ptr<SimulatedDisk::Inode> SimulatedDisk::load(const Path& path,
                                                          std::map<uint64_t, std::shared_ptr<Inode>>& by_number) {
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0) fail_errno("look at a file");
  std::shared_ptr<Inode>& inode = by_number[status.st_ino];
  if (inode) return inode;
  inode = std::make_shared<Inode>(Inode{S_ISDIR(status.st_mode)});
  if (inode->is_folder) {
    for (const Path& child : fs::directory_iterator(path)) inode->entries[child.filename()] = load(child, by_number);
    inode->durable_entries = inode->entries;
  } else {
    inode->durable_content = read_file(path);
  }
  return inode;
}

void SimulatedDisk::cut_power(const Path& to, Fate fate, uint64_t seed) const {
  Cut{fate, std::mt19937_64(seed)}.place_folder(*root_, to);
}

std::shared_ptr<SimulatedDisk::Inode> SimulatedDisk::find(const Path& path) const {
  if (path == root_path_) return root_;
  const std::shared_ptr<Inode> folder = find(path.parent_path());
  return folder && folder->entries.contains(path.filename()) ? folder->entries.at(path.filename()) : nullptr;
}

void SimulatedDisk::change(const Path& folder, const Entries& entries) {
  const std::shared_ptr<Inode> inode = find(folder);
  apply_change(entries, inode->entries);
  inode->entry_changes.push_back(entries);
}

void SimulatedDisk::begin(const Call& call, const std::function<void()>& on_failure) const {
  if (killed) fail_errno(call.name, EIO);
  const int number = before(call);
  if (number == 0) return;
  if (on_failure && !killed) on_failure();
  fail_errno(call.name, number);
}

daemon::File SimulatedDisk::open(const Path& path) {
  const bool exists = find(path) != nullptr;
  begin({exists ? "open" : "create", path});
  daemon::File file = Disk::open(path);
  if (!exists) change(path.parent_path(), {{path.filename(), std::make_shared<Inode>()}});
  by_descriptor_[file.fd.get()] = find(path);
  return file;
}

void SimulatedDisk::write(const daemon::File& file, uint64_t offset, Bytes bytes) {
  const auto land = [&](Bytes part) {
    if (part.empty()) return;
    Disk::write(file, offset, part);
    by_descriptor_.at(file.fd.get())->writes.push_back({offset, std::string(text_of(part))});
  };
  begin({"write", file.path}, [&] { land(bytes.first(bytes.size() / 2)); });
  land(bytes);
}

void SimulatedDisk::truncate(const daemon::File& file, uint64_t size) {
  begin({"truncate", file.path});
  Disk::truncate(file, size);
  by_descriptor_.at(file.fd.get())->writes.push_back({size});
}

void SimulatedDisk::sync(const daemon::File& file) {
  Inode& inode = *by_descriptor_.at(file.fd.get());
  begin({"sync", file.path}, [&] { inode.writes.clear(); });
  if (ignores({"sync", file.path})) return;
  for (const Write& write : std::exchange(inode.writes, {})) write.apply(inode.durable_content);
}

void SimulatedDisk::make_folder(const Path& path) {
  begin({"make_folder", path});
  Disk::make_folder(path);
  change(path.parent_path(), {{path.filename(), std::make_shared<Inode>(Inode{true})}});
}

void SimulatedDisk::link(const Path& existing, const Path& path) {
  begin({"link", path});
  Disk::link(existing, path);
  change(path.parent_path(), {{path.filename(), find(existing)}});
}

void SimulatedDisk::rename(const Path& from, const Path& to) {
  if (from.parent_path() != to.parent_path()) throw std::logic_error("renaming across folders is not modelled");
  begin({"rename", from});
  Disk::rename(from, to);
  change(to.parent_path(), {{from.filename(), nullptr}, {to.filename(), find(from)}});
}

void SimulatedDisk::remove(const Path& path) {
  const std::shared_ptr<Inode> inode = find(path);
  if (!inode) return;
  for (const auto& [name, child] : Entries(inode->entries)) remove(path / name);
  begin({"remove", path});
  Disk::remove(path);
  change(path.parent_path(), {{path.filename(), nullptr}});
}

void SimulatedDisk::sync_folder(const Path& path) {
  begin({"sync_folder", path});
  const std::shared_ptr<Inode> inode = find(path);
  if (!inode) fail_errno("sync a folder", ENOENT);
  if (ignores({"sync_folder", path})) return;
  inode->durable_entries = inode->entries;
  inode->entry_changes.clear();
}

}  // namespace tensorstash::test
