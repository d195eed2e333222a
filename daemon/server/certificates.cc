#include "daemon/server/certificates.h"

#include <ifaddrs.h>
#include <netinet/in.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <spdlog/spdlog.h>

#include <cstring>

#include "codec/fail.h"
#include "daemon/access/host.h"
#include "daemon/server/authority.h"

namespace tensorstash::daemon {
namespace {

constexpr std::time_t day = 24 * 3600L;
constexpr std::time_t lifetime_seconds = 90 * day;
constexpr std::time_t renewal_seconds = 30 * day;
/// All of 127.0.0.0/8 reaches this host, and must not make the certificate grow for ever.
constexpr size_t gained_addresses_max = 64;

std::string without_interface(const std::string& address) { return address.substr(0, address.find('%')); }

std::set<std::string> names_of_host() {
  const std::string host = host_name();
  std::set<std::string> names = {"localhost",     "127.0.0.1", "::1", host, host.substr(0, host.find('.')),
                                 full_host_name()};
  // A sandbox may forbid this. Each address is then added when a client first uses it.
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) return names;
  const std::unique_ptr<ifaddrs, Releaser<::freeifaddrs>> owner(first);
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    const int family = each->ifa_addr != nullptr ? each->ifa_addr->sa_family : AF_UNSPEC;
    if (family != AF_INET && family != AF_INET6) continue;
    SocketAddress address;
    address.size = family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
    std::memcpy(&address.storage, each->ifa_addr, address.size);
    names.insert(without_interface(address.named().host));
  }
  return names;
}

}  // namespace

TlsContext load_certificate(const TlsSettings& settings) {
  if (settings.certificate.empty()) return nullptr;
  TlsContext context = make_server_context();
  SSL_CTX_set_default_passwd_cb(context.get(), give_no_password);
  if (SSL_CTX_use_certificate_chain_file(context.get(), settings.certificate.c_str()) != 1) {
    throw BadSettings(
        fmt::format("cannot use the certificate {} ({}); it must be PEM, and readable by the daemon's user",
                    quote(settings.certificate.native()), take_tls_error()));
  }
  if (SSL_CTX_use_PrivateKey_file(context.get(), settings.key.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(context.get()) != 1) {
    throw BadSettings(fmt::format(
        "cannot use the key {} ({}); it must be the certificate's, as PEM with no password, and readable by the "
        "daemon's user",
        quote(settings.key.native()), take_tls_error()));
  }
  // Not an error, since local clients need no certificate.
  if (X509_cmp_current_time(X509_get0_notAfter(SSL_CTX_get0_certificate(context.get()))) < 0) {
    spdlog::warn("the certificate {} has expired, so clients refuse it", quote(settings.certificate.native()));
  }
  return context;
}

Certificates::Certificates(Disk& disk, Path folder, bool listens)
    : disk_(disk), folder_(std::move(folder)), listens_(listens) {}

Certificates::~Certificates() = default;

void Certificates::apply(const TlsSettings& settings) {
  TlsContext loaded = load_certificate(settings);
  if (loaded || !listens_) {
    const std::lock_guard lock(mutex_);
    is_own_ = !loaded;
    context_ = std::move(loaded);
    return;
  }
  authority();
  std::set<std::string> names = names_of_host();
  names.insert(settings.names.begin(), settings.names.end());
  const std::lock_guard lock(mutex_);
  issue(std::move(names));
  gained_addresses_ = 0;
}

TlsContext Certificates::context_for(const std::string& local_address) {
  const std::string address = without_interface(local_address);
  const std::lock_guard lock(mutex_);
  const bool is_gained = !names_.contains(address) && gained_addresses_ < gained_addresses_max;
  // The clock may also have been set back.
  const std::time_t age = std::time(nullptr) - issued_;
  if (is_own_ && (is_gained || age >= renewal_seconds || age < -day)) {
    std::set<std::string> names = names_;
    if (is_gained) names.insert(address);
    issue(std::move(names));
    if (is_gained) ++gained_addresses_;
  }
  return context_;
}

std::string Certificates::to_trust() {
  if (const std::lock_guard lock(mutex_); !is_own_) {
    STACK_OF(X509)* chain = nullptr;
    SSL_CTX_get0_chain_certs(context_.get(), &chain);
    const int count = sk_X509_num(chain);
    return pem_of(count > 0 ? sk_X509_value(chain, count - 1) : SSL_CTX_get0_certificate(context_.get()));
  }
  return authority().pem();
}

const Authority& Certificates::authority() {
  const std::lock_guard lock(authority_mutex_);
  if (!authority_) authority_ = std::make_unique<Authority>(disk_, folder_);
  return *authority_;
}

/// With `mutex_` held.
void Certificates::issue(std::set<std::string> names) {
  const Credentials leaf = authority().issue(names, lifetime_seconds);
  TlsContext context = make_server_context();
  if (SSL_CTX_use_cert_and_key(context.get(), leaf.certificate.get(), leaf.key.get(), nullptr, 1) != 1) {
    fail(Code::unavailable, "cannot use the daemon's own certificate: {}", take_tls_error());
  }
  context_ = std::move(context);
  is_own_ = true;
  names_ = std::move(names);
  issued_ = std::time(nullptr);
}

}  // namespace tensorstash::daemon
