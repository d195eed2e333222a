#include "client/stash.h"

#include <array>
#include <cstdlib>

#include "client/channel.h"
#include "client/embedded.h"
#include "client/messages.h"
#include "client/source.h"
#include "codec/names.h"

namespace tensorstash {
namespace {

constexpr const char* system_address = "unix:/run/tensorstash/socket";

std::string given_or_environment(const std::string& given, const char* variable) {
  const char* value = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe)
  return given.empty() && value != nullptr ? value : given;
}

/// A token is often read from a file, with its line end or a byte-order mark.
std::string trimmed(std::string text) {
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  std::erase_if(text, [](unsigned char letter) { return letter <= ' '; });
  return text;
}

Progress progress_from(const wire::Reply& reply) {
  Progress progress{info_from(reply.versions().at(0)), reply.writing()};
  for (const int state : reply.states()) progress.stored.push_back(state == wire::Reply::DONE);
  return progress;
}

}  // namespace

ReadPath read_path_named(std::string_view name) {
  constexpr std::array<std::string_view, 3> names = {"mapped", "client", "daemon"};
  return choice_named<ReadPath>("way to decode called", name, names);
}

Stash::Stash(std::shared_ptr<Channel> channel, ReadPath read_path)
    : channel_(std::move(channel)), read_path_(read_path) {}

Stash Stash::serve(const std::string& folder, const ConnectOptions& options) {
  if (folder.empty()) fail(Code::invalid_argument, "the folder's name is empty");
  for (const char* scheme : {"unix:", "tls://", "tcp://", "folder:"}) {
    if (folder.starts_with(scheme))
      fail(Code::invalid_argument, "{} is an address, not a folder; use connect()", quote(folder));
  }
  const Address address = Address::parse("folder:" + folder);
  // Only this call makes a store. A handle whose folder has vanished must not bring it back, empty.
  if (!holds_store(address.path)) start_daemon(options.daemon_program, address.path);
  return connect(address.text(), options);
}

Stash Stash::connect(const std::string& address, const ConnectOptions& options) {
  const std::string text = given_or_environment(address, "TENSORSTASH_ADDRESS");
  const std::string ca = given_or_environment(options.ca, "TENSORSTASH_CA");
  auto channel =
      std::make_shared<Channel>(Endpoint{.address = Address::parse(text.empty() ? system_address : text),
                                         .token = trimmed(given_or_environment(options.token, "TENSORSTASH_TOKEN")),
                                         .ca = ca.empty() ? ca : std::filesystem::absolute(ca).native(),
                                         .owner = options.owner,
                                         .daemon_program = options.daemon_program,
                                         .remote = given_or_environment(options.remote, "TENSORSTASH_REMOTE")});
  channel->repeatable([](Connection& /*connection*/) {});
  return {std::move(channel), options.decode};
}

Stash Stash::of(const std::string& owner) const {
  Endpoint endpoint = channel_->endpoint();
  endpoint.owner = owner;
  return {std::make_shared<Channel>(std::move(endpoint)), read_path_};
}

std::string Stash::address() const { return channel_->endpoint().address.text(); }

Writer Stash::writer(const std::string& name, const WriterOptions& options) const { return {channel_, name, options}; }

Dataset Stash::dataset(const std::string& name) const {
  check_name(name);
  return Dataset(Source::open(channel_, read_path_, name, {}));
}

Dataset Stash::dataset_version(const std::string& version) const {
  check_name(version);
  return Dataset(Source::open(channel_, read_path_, {}, version));
}

Verification Stash::verify_files(const std::string& version) const {
  check_name(version);
  wire::Request request;
  request.set_check_files(version);
  const wire::Reply reply = channel_->call(request, nullptr, Channel::restart_time);
  return {.bad_files = {reply.problems().begin(), reply.problems().end()}};
}

Progress Stash::progress(const std::string& name) const {
  check_name(name);
  wire::Request request;
  request.mutable_progress()->set_name(name);
  return progress_from(channel_->call(request));
}

Progress Stash::version_progress(const std::string& version, std::span<const uint64_t> indices) const {
  check_name(version);
  wire::Request request;
  request.mutable_progress()->set_version(version);
  request.mutable_progress()->mutable_indices()->Add(indices.begin(), indices.end());
  return progress_from(channel_->call(request, nullptr, Channel::restart_time));
}

Turn Stash::turn(const std::string& name, const std::string& task, std::chrono::milliseconds since) const {
  return {*channel_, name, task, since};
}

std::vector<DatasetInfo> Stash::list() const {
  wire::Request request;
  request.mutable_list();
  return infos_from(channel_->call(request));
}

DatasetInfo Stash::info(const std::string& name) const {
  check_name(name);
  wire::Request request;
  request.set_info(name);
  return info_from(channel_->call(request).versions().at(0));
}

DatasetInfo Stash::local_info(const std::string& name) const {
  check_name(name);
  wire::Request request;
  request.set_local_info(name);
  return info_from(channel_->call(request).versions().at(0));
}

bool Stash::contains(const std::string& name) const {
  try {
    return info(name).sealed;
  } catch (const Error& error) {
    const bool is_a_name = !name.empty() && name.size() <= limits::name_bytes && is_printable(name);
    if (is_a_name && error.code() != Code::not_found) throw;
    return false;
  }
}

void Stash::remove(const std::string& name) const {
  check_name(name);
  wire::Request request;
  request.set_remove(name);
  channel_->call_once(request);
}

void Stash::share(const std::string& name, const Grant& grant) const {
  check_name(name);
  wire::Request request;
  request.mutable_share()->set_name(name);
  wire::Grant& sent = *request.mutable_share()->mutable_grant();
  sent.set_kind(static_cast<wire::Grant::Kind>(grant.to));
  sent.set_who(grant.who);
  sent.set_access(static_cast<wire::Grant::Access>(grant.access));
  channel_->call(request);
}

DaemonStatus Stash::status() const { return status_of(*channel_); }

std::string Stash::create_token(const std::string& name, bool write) const {
  wire::Request request;
  request.mutable_create_token()->set_name(name);
  request.mutable_create_token()->set_write(write);
  return channel_->call_once(request).text();
}

std::vector<TokenInfo> Stash::tokens() const {
  wire::Request request;
  request.mutable_list_tokens();
  const wire::Reply reply = channel_->call(request);
  std::vector<TokenInfo> tokens;
  for (const auto& token : reply.tokens())
    tokens.push_back({token.name(), token.user(), token.write(), token.created()});
  return tokens;
}

void Stash::revoke_token(const std::string& name) const {
  wire::Request request;
  request.set_revoke_token(name);
  channel_->call_once(request);
}

std::string Stash::certificate() const {
  wire::Request request;
  request.mutable_certificate();
  return channel_->call(request).text();
}

void Stash::disconnect() const { channel_->close_idle(); }

}  // namespace tensorstash
