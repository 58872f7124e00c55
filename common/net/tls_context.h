#ifndef HOTROW_COMMON_NET_TLS_CONTEXT_H_
#define HOTROW_COMMON_NET_TLS_CONTEXT_H_

#include <openssl/types.h>

#include <ctime>
#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace hotrow {

// One side's settings for TLS 1.3: a server's certificate, or the authorities that a client trusts.
// Its files are PEM, and are read once. Thread-safe.
class TlsContext {
 public:
  using Ptr = std::shared_ptr<const TlsContext>;

  // Refuses a certificate that is not valid now.
  static absl::StatusOr<Ptr> ForServer(const std::string& cert_file, const std::string& key_file);
  static absl::StatusOr<Ptr> ForClient(const std::string& ca_file);

  ~TlsContext();
  TlsContext(const TlsContext&) = delete;
  TlsContext& operator=(const TlsContext&) = delete;

  SSL_CTX* get() const { return context_; }

  // Of a server: when the first certificate of its chain ends.
  std::time_t expiry() const { return expiry_; }

  // Of a client: whether it would take `server` for `host`.
  absl::Status CheckTrusts(const TlsContext& server, const std::string& host) const;
  // Of a client: why it refused a certificate for `host`, from an X509_V_ERR code.
  std::string Objection(long code, const std::string& host) const;

 private:
  explicit TlsContext(std::string file);

  SSL_CTX* context_ = nullptr;
  const std::string file_;
  std::time_t expiry_ = 0;
};

// The words for this thread's first OpenSSL error. It clears them all.
std::string TakeTlsError();

}  // namespace hotrow

#endif  // HOTROW_COMMON_NET_TLS_CONTEXT_H_
