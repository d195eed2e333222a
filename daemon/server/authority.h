#pragma once

#include <openssl/x509.h>

#include <ctime>
#include <memory>
#include <set>

#include "daemon/store/disk.h"

namespace tensorstash::daemon {

template <auto release>
struct Releaser {
  void operator()(auto* object) const { release(object); }
};

/// A certificate and its private key.
struct Credentials {
  std::unique_ptr<X509, Releaser<X509_free>> certificate;
  std::unique_ptr<EVP_PKEY, Releaser<EVP_PKEY_free>> key;
};

/// For OpenSSL, which would otherwise ask on the terminal.
inline int give_no_password(char* /*out*/, int /*size*/, int /*for_writing*/, void* /*data*/) { return -1; }

std::string pem_of(X509* certificate);

/// A data folder's own certificate authority.
class Authority {
 public:
  /// Makes it if the folder has none. Throws DataLoss if its file is damaged.
  Authority(Disk& disk, const Path& folder);

  std::string pem() const { return pem_of(own_.certificate.get()); }
  /// For a server with these host names and IP addresses, with a new key.
  Credentials issue(const std::set<std::string>& names, std::time_t seconds) const;

 private:
  Credentials own_;
};

}  // namespace tensorstash::daemon
