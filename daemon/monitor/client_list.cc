#include "daemon/monitor/client_list.h"

#include <algorithm>
#include <tuple>

#include "daemon/access/users.h"

namespace tensorstash::daemon {

class ClientList::Presence final : public Monitor::Client {
 public:
  Presence(ClientList& list, Entry entry) : list_(list) {
    const std::lock_guard lock(list_.mutex_);
    entry_ = list_.entries_.insert(list_.entries_.end(), std::move(entry));
  }

  ~Presence() override {
    const std::lock_guard lock(list_.mutex_);
    list_.entries_.erase(entry_);
  }

  void set_writing(const std::shared_ptr<Version>& version) override {
    const std::lock_guard lock(list_.mutex_);
    entry_->writing = version;
  }

 private:
  ClientList& list_;
  std::list<Entry>::iterator entry_;
};

std::unique_ptr<Monitor::Client> ClientList::join(const Caller& caller, const Peer& peer) {
  const std::string without_port = peer.address.substr(0, peer.address.rfind(':'));
  return std::make_unique<Presence>(*this, Entry{user_of(caller.user), peer.process, without_port});
}

void ClientList::describe(const Caller& viewer, wire::Status& out) {
  std::vector<Entry> visible;
  {
    const std::lock_guard lock(mutex_);
    out.set_connections(entries_.size());
    std::ranges::copy_if(entries_, std::back_inserter(visible),
                         [&](const Entry& entry) { return may_know_of(viewer, entry.user); });
  }
  std::map<std::tuple<uid_t, pid_t, std::string>, wire::Status::Client*> listed;
  for (const Entry& entry : visible) {
    wire::Status::Client*& client = listed[{entry.user, entry.process, entry.host}];
    if (client == nullptr) {
      client = out.add_clients();
      client->set_user(user_name(entry.user));
      client->set_pid(static_cast<uint32_t>(entry.process));
      client->set_host(entry.host);
      client->set_seconds(static_cast<uint64_t>((Clock::now() - entry.since) / std::chrono::seconds(1)));
    }
    client->set_connections(client->connections() + 1);
    const std::shared_ptr<Version> version = entry.writing.lock();
    const auto manifest = version ? version->manifest() : nullptr;
    if (manifest && !manifest->sealed() && viewer.access_to(*manifest) != Access::none) {
      client->add_writing(manifest->name());
    }
  }
  for (wire::Status::Client& client : *out.mutable_clients()) {
    auto& names = *client.mutable_writing();
    std::sort(names.begin(), names.end());
    names.erase(std::unique(names.begin(), names.end()), names.end());
  }
}

std::string ClientList::user_name(uid_t user) {
  std::unique_lock lock(mutex_);
  if (const KnownName& known = names_[user]; Clock::now() < known.until) return known.text;
  lock.unlock();
  std::string text = shown_user(user);
  lock.lock();
  names_[user] = {text, Clock::now() + std::chrono::minutes(1)};
  return text;
}

}  // namespace tensorstash::daemon
