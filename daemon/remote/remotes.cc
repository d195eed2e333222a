#include "daemon/remote/remotes.h"

#include <algorithm>

#include "codec/checksum.h"
#include "codec/fail.h"
#include "daemon/store/small_file.h"

namespace tensorstash::daemon {
namespace {

constexpr std::chrono::seconds down_time{10};

std::string usual_form(std::string url) {
  while (url.ends_with('/') && !url.ends_with("//")) url.pop_back();
  return url;
}

}  // namespace

Remotes::Turn::Turn(Remotes& remotes, Name name, const Watch& watch) : remotes_(remotes), name_(std::move(name)) {
  while (!try_take()) watch.sleep(watch_interval);
}

Remotes::Turn::~Turn() {
  const std::lock_guard lock(remotes_.mutex_);
  remotes_.moving_.erase(name_);
}

bool Remotes::Turn::try_take() {
  const std::lock_guard lock(remotes_.mutex_);
  return remotes_.moving_.insert(name_).second;
}

Remotes::Remotes(Disk& disk, Store& store, const Path& folder, const std::string& url)
    : disk_(disk), store_(store), folder_(folder), own_url_(usual_form(url)), default_url_(own_url_) {
  if (!url.empty()) objects(own_url_);
  store_.set_copy_trimmer([this](const std::shared_ptr<Version>& version, uint64_t bytes) {
    const std::shared_ptr<Copy> copy = copy_of(version);
    return copy ? copy->blocks().trim(bytes) : 0;
  });
}

Remotes::~Remotes() { stopping_ = true; }

void Remotes::check_url(const std::string& url) { ObjectStore::open(url); }

std::string Remotes::default_url() const {
  const std::lock_guard lock(mutex_);
  return default_url_;
}

std::string Remotes::use(const std::string& given, std::vector<std::string> variables) {
  std::string url = usual_form(given);
  if (url == own_url_) return url;
  std::ranges::sort(variables);
  const std::lock_guard lock(mutex_);
  if (!known_.contains(url) || (!variables.empty() && known_[url].variables != variables)) {
    known_[url] = {ObjectStore::open(url, variables), variables};
  }
  if (own_url_.empty()) default_url_ = url;
  return url;
}

void Remotes::dispose(std::shared_ptr<void> thing) {
  fetchers_.post([thing = std::move(thing)] {});
}

std::shared_ptr<ObjectStore> Remotes::objects(const std::string& url) {
  const std::lock_guard lock(mutex_);
  if (!known_.contains(url)) known_[url] = {ObjectStore::open(url)};
  return known_[url].objects;
}

void Remotes::note_down(const std::string& url) {
  ++store_.counters().remote_failures;
  const std::lock_guard lock(mutex_);
  known_.at(url).down_until = std::chrono::steady_clock::now() + down_time;
}

bool Remotes::was_just_down(const std::string& url) {
  const std::lock_guard lock(mutex_);
  return known_.contains(url) && std::chrono::steady_clock::now() < known_.at(url).down_until;
}

std::shared_ptr<Copy> Remotes::copy_of(const std::shared_ptr<Version>& version) {
  const auto manifest = version->manifest();
  if (!manifest->has_copy()) return nullptr;
  const std::lock_guard lock(copies_mutex_);
  if (const auto found = copies_.find(version.get()); found != copies_.end()) return found->second;
  std::erase_if(copies_, [](const auto& entry) {
    const std::shared_ptr<Version>& other = entry.second->version();
    return !other->manifest()->has_copy() || !other->is_there();
  });
  const auto locate_copy = [this, url = manifest->copy().remote(), name = published_name(*manifest)] {
    return locate(url, name);
  };
  const auto check = [this] {
    if (stopping_) fail(Code::unavailable, "the daemon is stopping");
  };
  auto blocks = std::make_shared<Blocks>(std::make_unique<CopyFiles>(disk_, store_, version, locate_copy), fetchers_,
                                         store_.counters(), Watch{check});
  return copies_[version.get()] = std::make_shared<Copy>(std::move(blocks), store_.space());
}

Path Remotes::synced_path(const Location& location) const {
  return folder_ / synced_folder_name /
         fmt::format("{:016x}", hash_of(bytes_of(location.url() + '/' + location.folder())));
}

std::string Remotes::synced(const Location& location) const { return content_of(synced_path(location)).value_or(""); }

void Remotes::set_synced(const Location& location, const std::string& id) {
  const Path path = synced_path(location);
  const std::lock_guard lock(synced_mutex_);
  if (!std::filesystem::exists(path.parent_path())) {
    disk_.make_folder(path.parent_path());
    disk_.sync_folder(folder_);
  }
  replace_file(disk_, path, bytes_of(id));
}

}  // namespace tensorstash::daemon
