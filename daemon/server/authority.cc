#include "daemon/server/authority.h"

#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <spdlog/spdlog.h>

#include "codec/fail.h"
#include "daemon/store/small_file.h"
#include "system/address.h"
#include "system/random.h"
#include "system/tls.h"

namespace tensorstash::daemon {
namespace {

using Bio = std::unique_ptr<BIO, Releaser<BIO_free>>;
using Extensions = std::initializer_list<std::pair<int, std::string>>;

constexpr std::time_t day = 24 * 3600L;
/// Clients keep a copy of it, so it must never need replacing.
constexpr std::time_t authority_seconds = 100 * 365 * day;

void check(bool succeeded) {
  if (!succeeded) fail(Code::unavailable, "cannot make a certificate: {}", take_tls_error());
}

template <typename Write>
std::string text_from(Write write) {
  const Bio out(BIO_new(BIO_s_mem()));
  check(out && write(out.get()) == 1);
  BUF_MEM* text = nullptr;
  BIO_get_mem_ptr(out.get(), &text);
  return {text->data, text->length};
}

/// With no issuer, it signs itself.
Credentials make(const std::string& subject, const Extensions& extensions, std::time_t seconds,
                 const Credentials* issuer) {
  Credentials made;
  made.certificate.reset(X509_new());
  made.key.reset(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"));
  check(made.certificate && made.key);
  if (issuer == nullptr) issuer = &made;
  X509* certificate = made.certificate.get();
  const std::time_t now = std::time(nullptr);
  check(X509_set_version(certificate, X509_VERSION_3) == 1 &&
        ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate), random_bits() | 1) == 1 &&
        // A client's clock may be behind.
        ASN1_TIME_set(X509_getm_notBefore(certificate), now - 2 * day) != nullptr &&
        ASN1_TIME_set(X509_getm_notAfter(certificate), now + seconds) != nullptr &&
        X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), "CN", MBSTRING_UTF8, bytes_of(subject).data(),
                                   static_cast<int>(subject.size()), -1, 0) == 1 &&
        X509_set_issuer_name(certificate, X509_get_subject_name(issuer->certificate.get())) == 1 &&
        X509_set_pubkey(certificate, made.key.get()) == 1);
  X509V3_CTX context{};
  X509V3_set_ctx(&context, issuer->certificate.get(), certificate, nullptr, nullptr, 0);
  for (const auto& [kind, value] : extensions) {
    const std::unique_ptr<X509_EXTENSION, Releaser<X509_EXTENSION_free>> extension(
        X509V3_EXT_conf_nid(nullptr, &context, kind, value.c_str()));
    check(extension && X509_add_ext(certificate, extension.get(), -1) == 1);
  }
  check(X509_sign(certificate, issuer->key.get(), EVP_sha256()) > 0);
  return made;
}

Credentials parse_credentials(const std::string& text, const Path& path) {
  const Bio in(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())));
  Credentials read;
  read.certificate.reset(PEM_read_bio_X509(in.get(), nullptr, give_no_password, nullptr));
  read.key.reset(PEM_read_bio_PrivateKey(in.get(), nullptr, give_no_password, nullptr));
  if (!read.certificate || !read.key || X509_verify(read.certificate.get(), read.key.get()) != 1) {
    fail(Code::data_loss, "{} is damaged ({}); restore it, or delete it and give clients the new certificate",
         quote(path.native()), take_tls_error());
  }
  return read;
}

}  // namespace

std::string pem_of(X509* certificate) {
  return text_from([&](BIO* out) { return PEM_write_bio_X509(out, certificate); });
}

Authority::Authority(Disk& disk, const Path& folder) {
  const Path path = folder / authority_file_name;
  if (const std::optional<std::string> text = content_of(path)) {
    own_ = parse_credentials(*text, path);
    return;
  }
  // Named apart, so that one file can hold the authorities of several daemons.
  own_ = make(fmt::format("tensorstash authority {:016x}", random_bits()),
              {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
               {NID_key_usage, "critical,keyCertSign"},
               {NID_subject_key_identifier, "hash"}},
              authority_seconds, nullptr);
  const std::string text =
      pem() + text_from([&](BIO* out) {
        return PEM_write_bio_PrivateKey(out, own_.key.get(), nullptr, nullptr, 0, nullptr, nullptr);
      });
  replace_file(disk, path, bytes_of(text));
  spdlog::info("made a certificate authority in {}", quote(path.native()));
}

Credentials Authority::issue(const std::set<std::string>& names, std::time_t seconds) const {
  std::string listed;
  for (const std::string& name : names) {
    if (!is_ip_address(name) && !is_host_name(name)) continue;
    listed += fmt::format("{}{}:{}", listed.empty() ? "" : ",", is_ip_address(name) ? "IP" : "DNS", name);
  }
  return make("tensorstashd",
              {{NID_basic_constraints, "critical,CA:FALSE"},
               {NID_key_usage, "critical,digitalSignature"},
               {NID_ext_key_usage, "serverAuth"},
               {NID_subject_key_identifier, "hash"},
               {NID_authority_key_identifier, "keyid"},
               {NID_subject_alt_name, listed}},
              seconds, &own_);
}

}  // namespace tensorstash::daemon
