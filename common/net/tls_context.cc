#include "common/net/tls_context.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <vector>

#include "common/small_file.h"
#include "common/status.h"

namespace hotrow {
namespace {

// OpenSSL's own errors do not tell a missing file from a wrong one.
absl::Status CheckPem(const std::string& path, std::string_view what, std::string_view label) {
  HOTROW_RETURN_IF_ERROR(CheckRereadable(path));
  const absl::StatusOr<std::string> text = ReadSmallTextFile(path, what);
  if (!text.ok() && Message(text.status()).starts_with("cannot read")) return text.status();
  if (!text.ok() || text->find(fmt::format("{}-----", label)) == std::string::npos) {
    return Invalid("{} {} is not PEM text with a {}", what, Quote(path), label);
  }
  if (label == "PRIVATE KEY" && text->find("ENCRYPTED") != std::string::npos) {
    return Invalid("{} {} has a passphrase: remove it with `openssl pkey`", what, Quote(path));
  }
  return absl::OkStatus();
}

std::time_t UnixTimeOf(const ASN1_TIME* time) {
  std::tm parts{};
  ASN1_TIME_to_tm(time, &parts);
  return timegm(&parts);
}

std::string DateOf(std::time_t time) {
  std::tm parts{};
  char text[32];
  return {text, strftime(text, sizeof text, "%F %T UTC", gmtime_r(&time, &parts))};
}

STACK_OF(X509) * IntermediatesOf(SSL_CTX* context) {
  STACK_OF(X509)* chain = nullptr;
  SSL_CTX_get0_chain_certs(context, &chain);
  return chain;
}

}  // namespace

TlsContext::TlsContext(std::string file) : file_(std::move(file)) {
  // Threads of caches may still be using it when the process exits.
  OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, nullptr);
  ERR_clear_error();
  context_ = SSL_CTX_new(TLS_method());
  HOTROW_CHECK(context_ != nullptr);
  SSL_CTX_set_min_proto_version(context_, TLS1_3_VERSION);
  SSL_CTX_set_ciphersuites(
      context_, "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256");
  // A ticket would be input that nobody asked for, which marks an idle connection as stale.
  SSL_CTX_set_num_tickets(context_, 0);
  // Messages carry their lengths, so one that is cut short shows anyway.
  SSL_CTX_set_options(context_, SSL_OP_IGNORE_UNEXPECTED_EOF);
  SSL_CTX_set_mode(context_, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
  SSL_CTX_set_read_ahead(context_, 1);
}

TlsContext::~TlsContext() { SSL_CTX_free(context_); }

absl::StatusOr<TlsContext::Ptr> TlsContext::ForServer(const std::string& cert_file,
                                                      const std::string& key_file) {
  HOTROW_RETURN_IF_ERROR(CheckPem(cert_file, "the certificate", "CERTIFICATE"));
  HOTROW_RETURN_IF_ERROR(CheckPem(key_file, "the key", "PRIVATE KEY"));
  std::shared_ptr<TlsContext> tls(new TlsContext(cert_file));
  SSL_CTX* const context = tls->context_;
  if (SSL_CTX_use_certificate_chain_file(context, cert_file.c_str()) != 1) {
    return Invalid("cannot use the certificate {}: {}", Quote(cert_file), TakeTlsError());
  }
  if (SSL_CTX_use_PrivateKey_file(context, key_file.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(context) != 1) {
    return Invalid("{} is not the key of the certificate {}: {}", Quote(key_file), Quote(cert_file),
                   TakeTlsError());
  }
  const X509* const own = SSL_CTX_get0_certificate(context);
  tls->expiry_ = UnixTimeOf(X509_get0_notAfter(own));
  STACK_OF(X509)* const chain = IntermediatesOf(context);
  for (int i = 0; i < sk_X509_num(chain); ++i) {
    tls->expiry_ = std::min(tls->expiry_, UnixTimeOf(X509_get0_notAfter(sk_X509_value(chain, i))));
  }
  const std::time_t now = std::time(nullptr);
  if (tls->expiry_ < now) {
    return Invalid("the certificate {} expired at {}: renew it", Quote(cert_file),
                   DateOf(tls->expiry_));
  }
  if (const std::time_t start = UnixTimeOf(X509_get0_notBefore(own)); start > now) {
    return Invalid("the certificate {} is not valid before {}: check this machine's clock",
                   Quote(cert_file), DateOf(start));
  }
  return tls;
}

absl::StatusOr<TlsContext::Ptr> TlsContext::ForClient(const std::string& ca_file) {
  HOTROW_RETURN_IF_ERROR(CheckPem(ca_file, "the CA file", "CERTIFICATE"));
  Ptr tls(new TlsContext(ca_file));
  if (SSL_CTX_load_verify_file(tls->context_, ca_file.c_str()) != 1) {
    return Invalid("cannot use the CA file {}: {}", Quote(ca_file), TakeTlsError());
  }
  SSL_CTX_set_verify(tls->context_, SSL_VERIFY_PEER, nullptr);
  return tls;
}

absl::Status TlsContext::CheckTrusts(const TlsContext& server, const std::string& host) const {
  const std::unique_ptr<X509_STORE_CTX, decltype(&X509_STORE_CTX_free)> check(X509_STORE_CTX_new(),
                                                                              X509_STORE_CTX_free);
  HOTROW_CHECK(X509_STORE_CTX_init(check.get(), SSL_CTX_get_cert_store(context_),
                                   SSL_CTX_get0_certificate(server.context_),
                                   IntermediatesOf(server.context_)) == 1);
  X509_STORE_CTX_set_default(check.get(), "ssl_server");
  X509_VERIFY_PARAM* const wanted = X509_STORE_CTX_get0_param(check.get());
  if (X509_VERIFY_PARAM_set1_ip_asc(wanted, host.c_str()) != 1) {
    X509_VERIFY_PARAM_set1_host(wanted, host.c_str(), 0);
  }
  const bool trusted = X509_verify_cert(check.get()) == 1;
  ERR_clear_error();
  if (trusted) return absl::OkStatus();
  return Invalid("the certificate {} {}", Quote(server.file_),
                 Objection(X509_STORE_CTX_get_error(check.get()), host));
}

std::string TlsContext::Objection(long code, const std::string& host) const {
  switch (code) {
    case X509_V_ERR_CERT_HAS_EXPIRED:
      return "has expired, or that of its CA has: renew it";
    case X509_V_ERR_CERT_NOT_YET_VALID:
      return "is not valid yet: check the clocks";
    case X509_V_ERR_HOSTNAME_MISMATCH:
    case X509_V_ERR_IP_ADDRESS_MISMATCH:
      return fmt::format("is not for host {}: use a name that it has, or add this one to it",
                         Quote(host));
    default:
      return fmt::format("is not trusted by the CA file {}: {}", Quote(file_),
                         X509_verify_cert_error_string(code));
  }
}

std::string TakeTlsError() {
  const char* const reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  return reason != nullptr ? reason : "an unknown error";
}

}  // namespace hotrow
