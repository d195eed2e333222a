#include "daemon/objects/folder_store.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <future>

#include "codec/fail.h"
#include "daemon/objects/errand.h"
#include "daemon/objects/keys.h"
#include "daemon/objects/object_file.h"
#include "daemon/objects/staging.h"

namespace tensorstash::daemon {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view private_folder = "users/";
constexpr std::chrono::minutes sweep_interval{10};

/// As ObjectStore, on an errand's thread. Bytes that are passed in or out are the caller's.
class Folder {
 public:
  using Object = ObjectStore::Object;

  explicit Folder(fs::path root) : root_(std::move(root)), staging_(root_ / ".staging") {}

  std::optional<Object> get(const std::string& key, Errand& errand) {
    return start_of(key, UINT64_MAX, errand.patience());
  }

  std::optional<std::string> tag_of(const std::string& key, Errand& errand) {
    std::optional<Object> object = start_of(key, 0, errand.patience());
    return object ? std::optional(std::move(object->tag)) : std::nullopt;
  }

  void read(const std::string& key, uint64_t offset, MutableBytes out, Errand& errand) {
    while (true) {
      const std::optional<ObjectFile> file = open_file(key);
      if (!file) fail(Code::not_found, "there is no {}", quote((root_ / key).native()));
      if (file->read(offset, out, errand)) return;
    }
  }

  /// With a `tag`, as put_if.
  bool write(const std::string& key, Bytes bytes, const std::optional<std::string>& tag, Errand& errand) {
    check_key(key);
    check_object_size(key, bytes.size());
    Patience& patience = errand.patience();
    // NFS can report that a rename failed when only its answer was lost.
    for (bool maybe_stored = false;; try_again(key, patience)) {
      const Access shared = prepare(patience);
      Change change(staging_, key, access_to(key, shared));
      if (!change.begin() || !change.write(bytes, errand)) continue;
      if (!maybe_stored) patience.renew();  // Syncing is progress.
      if (!change.lock(patience)) continue;
      if (tag) {
        const std::optional<Object> there = start_of(key, maybe_stored ? UINT64_MAX : 0, patience, false);
        bool is_own = false;
        errand.with_caller([&] { is_own = maybe_stored && there && there->bytes == text_of(bytes); });
        if (is_own) break;
        if ((there ? there->tag : "") != *tag) return false;
      }
      maybe_stored = true;
      // A folder may be removed, for being empty, as soon as it is made.
      bool stored = false;
      for (int i = 0; i < 8 && !stored; ++i) stored = make_folders(key, shared) && change.move_to(root_ / key);
      if (stored) break;
    }
    for (fs::path folder = key; !folder.empty();) sync_folder(root_ / (folder = folder.parent_path()));
    return true;
  }

  void remove(const std::string& key, Errand& errand) {
    for (Patience& patience = errand.patience(); open_file(key); try_again(key, patience)) {
      const Access shared = prepare(patience);
      Change change(staging_, key, access_to(key, shared));
      if (change.begin() && change.lock(patience) && change.take_away(root_ / key)) break;
    }
    fs::path folder = fs::path(key).parent_path();
    while (!folder.empty() && (::rmdir((root_ / folder).c_str()) == 0 || is_gone(errno))) folder = folder.parent_path();
    sync_folder(root_ / folder);
  }

  std::vector<ObjectStore::Entry> list(const std::string& folder, Errand& errand) {
    check_folder(folder);
    std::vector<ObjectStore::Entry> entries;
    for (std::vector<std::string> pending = {folder}; !pending.empty();) {
      const std::string next = std::move(pending.back());
      pending.pop_back();
      const size_t count = visit(next, errand.patience(), [&](const std::string& name, const struct stat& status) {
        const std::string key = next + name;
        if (S_ISREG(status.st_mode)) entries.push_back({key, static_cast<uint64_t>(status.st_size), status.st_mtime});
        if (!S_ISDIR(status.st_mode)) return;
        const bool anothers = next == private_folder && ::access((root_ / key).c_str(), R_OK | X_OK) != 0;
        if (!anothers) pending.push_back(key + '/');
      });
      // A killed process left it. A writer that has just made it makes it again.
      if (count == 0 && !next.empty()) ::rmdir((root_ / next).c_str());
    }
    root_status();
    return entries;
  }

  std::vector<std::string> folders(const std::string& folder, Errand& errand) {
    check_folder(folder);
    std::vector<std::string> names;
    visit(folder, errand.patience(), [&](const std::string& name, const struct stat& status) {
      if (S_ISDIR(status.st_mode)) names.push_back(name);
    });
    root_status();
    return names;
  }

 private:
  /// Throws if there is no root, which is never made, so that a typo or an unmounted share does not pass for an empty
  /// remote.
  struct stat root_status() const {
    struct stat status {};
    if (::stat((root_ / ".").c_str(), &status) == 0) return status;
    if (errno != ENOENT) fail_at("use the remote folder", root_);
    fail(Code::unavailable, "the remote folder {} does not exist: check its name, mount the share, or make it",
         quote(root_.native()));
  }

  static Access access_to(const std::string& key, const Access& shared) {
    return key.starts_with(private_folder) ? Access() : shared;
  }

  void try_again(const std::string& key, Patience& patience) const {
    if (!patience.back_off()) fail(Code::unavailable, "others keep changing {}", quote((root_ / key).native()));
  }

  template <typename Visitor>
  size_t visit(const std::string& folder, Patience& patience, const Visitor& visitor) const {
    const std::vector<std::string> names = names_in(root_ / folder, [&] { patience.tick(); });
    for (const std::string& name : names) {
      patience.tick();
      const fs::path path = root_ / folder / name;
      struct stat status {};
      if (::lstat(path.c_str(), &status) != 0) {
        if (!is_gone(errno)) fail_at("look at", path);
      } else if (is_key(name)) {
        visitor(name, status);
      }
    }
    return names.size();
  }

  std::optional<ObjectFile> open_file(const std::string& key) const {
    check_key(key);
    ObjectFile file{.path = root_ / key};
    const auto open_fresh = [&](const fs::path& path) {
      // Opening a folder makes an NFS client check the names that it remembers in it.
      const Fd folder(::open(path.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
      return Fd(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    };
    file.fd = open_fresh(file.path);
    if (!file.fd) {
      // The client may remember that a folder further up was missing.
      fs::path path = root_;
      for (const fs::path& part : fs::path(key).parent_path()) open_fresh(path /= part);
      file.fd = Fd(::open(file.path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    }
    if (!file.fd && !is_gone(errno)) fail_at("open", file.path);
    if (file.fd && ::fstat(file.fd.get(), &file.status) != 0) fail_at("look at", file.path);
    if (S_ISREG(file.status.st_mode)) return file;
    root_status();
    return std::nullopt;
  }

  /// The tag, and at least the first `count` bytes.
  std::optional<Object> start_of(const std::string& key, uint64_t count, Patience& patience, bool moves = true) const {
    while (true) {
      const std::optional<ObjectFile> file = open_file(key);
      if (!file) return std::nullopt;
      check_object_size(key, std::min(count, file->size()));
      if (std::optional<Object> object = file->start(count, patience, moves && count > 0)) return object;
    }
  }

  /// Makes the staging folder, sweeps it now and then, and returns the access that the root gives.
  Access prepare(Patience& patience) {
    const Access shared(root_status());
    ensure_folder(staging_, staging_, shared);
    const auto now = Patience::Clock::now();
    if (auto due = next_sweep_.load(); now >= due && next_sweep_.compare_exchange_strong(due, now + sweep_interval)) {
      sweep(staging_, patience);
    }
    return shared;
  }

  bool make_folders(const std::string& key, const Access& shared) const {
    for (size_t end = key.find('/'); end != std::string::npos; end = key.find('/', end + 1)) {
      const std::string folder = key.substr(0, end);
      if (!ensure_folder(root_ / folder, staging_, access_to(folder, shared))) return false;
    }
    return true;
  }

  fs::path root_;
  fs::path staging_;
  std::atomic<Patience::Clock::time_point> next_sweep_{};
};

class FolderStore final : public ObjectStore {
  /// The errand gets copies of the arguments.
  template <typename Result, typename... Parameters, typename... Arguments>
  Result call(const Attempt& attempt, Result (Folder::*method)(Parameters...), const Arguments&... arguments) const {
    auto task = std::make_shared<std::packaged_task<Result(Errand&)>>(std::bind_front(method, folder_, arguments...));
    std::future<Result> result = task->get_future();
    Errand::run(attempt, description_, [task = std::move(task)](Errand& errand) { (*task)(errand); });
    return result.get();
  }

 public:
  explicit FolderStore(std::string_view root)
      : folder_(std::make_shared<Folder>(root)), description_("the remote folder " + quote(root)) {}

  std::optional<Object> get(const std::string& key, const Attempt& attempt) override {
    return call(attempt, &Folder::get, key);
  }
  std::optional<std::string> tag_of(const std::string& key, const Attempt& attempt) override {
    return call(attempt, &Folder::tag_of, key);
  }
  void read(const std::string& key, uint64_t offset, MutableBytes out, const Attempt& attempt) override {
    call(attempt, &Folder::read, key, offset, out);
  }
  void put(const std::string& key, Bytes bytes, const Attempt& attempt) override {
    call(attempt, &Folder::write, key, bytes, std::nullopt);
  }
  bool put_if(const std::string& key, Bytes bytes, const std::string& tag, const Attempt& attempt) override {
    return call(attempt, &Folder::write, key, bytes, tag);
  }
  void remove(const std::string& key, const Attempt& attempt) override { call(attempt, &Folder::remove, key); }
  std::vector<Entry> list(const std::string& folder, const Attempt& attempt) override {
    return call(attempt, &Folder::list, folder);
  }
  std::vector<std::string> folders(const std::string& folder, const Attempt& attempt) override {
    return call(attempt, &Folder::folders, folder);
  }

 private:
  const std::shared_ptr<Folder> folder_;
  const std::string description_;
};

}  // namespace

std::unique_ptr<ObjectStore> make_folder_store(std::string_view root) {
  while (root.size() > 1 && root.back() == '/') root.remove_suffix(1);
  return std::make_unique<FolderStore>(root);
}

}  // namespace tensorstash::daemon
