#ifndef HOTROW_SERVER_SERVICE_GUARD_H_
#define HOTROW_SERVER_SERVICE_GUARD_H_

#include <array>
#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/checkpoint_backend.h"
#include "common/mutex.h"
#include "common/net/listener.h"
#include "common/throttle.h"
#include "hotrow/store_status.h"
#include "server/service/security_options.h"
#include "thrift/dial.h"

namespace hotrow::service {

// A server's certificate and tokens, which can be read anew while it runs. Thread-safe.
class Guard {
 public:
  enum class Denial : uint8_t { kTls, kToken, kRole };
  static constexpr std::array kDenialNames = {"tls", "token", "role"};

  // `node_host` is where other nodes reach this one, if it is in a cluster.
  static absl::StatusOr<std::unique_ptr<Guard>> Create(SecurityOptions options,
                                                       std::optional<std::string> node_host);

  // After an error, all stays as it was.
  absl::Status Reload();
  // Rises with each reload.
  uint64_t generation() const { return generation_; }

  // Fails for one beyond loopback that would not be safe.
  absl::Status CheckListener(const Listener& listener) const;

  TlsContext::Ptr tls() const;  // Null if there is no TLS.
  bool HasExpired() const;
  // Adds that to the status which this server gives.
  void AddProblemTo(StoreStatus& status) const;
  wire::Credentials for_peers() const;
  // A server without tokens takes everybody for an admin.
  Role RoleOf(std::string_view token) const;

  // Tells tokens apart, and does not give them away.
  static uint64_t FingerprintOf(std::string_view token);

  // Counts it, and logs it unless another has been logged lately.
  void NoteDenial(Denial denial, std::string_view client, std::string_view why);
  uint64_t denials(size_t kind) const { return denials_[kind]; }

 private:
  using Digest = std::array<unsigned char, 32>;

  struct Secrets {
    TlsContext::Ptr tls;
    std::vector<std::pair<Digest, Role>> tokens;
    wire::Credentials for_peers;
  };

  Guard(SecurityOptions options, std::optional<std::string> node_host)
      : options_(std::move(options)), node_host_(std::move(node_host)) {}

  static Digest DigestOf(std::string_view token);
  absl::Status LoadTls(Secrets& secrets) const;
  absl::Status LoadTokens(Secrets& secrets) const;

  const SecurityOptions options_;
  const std::optional<std::string> node_host_;
  std::atomic<uint64_t> generation_{0};
  std::array<std::atomic<uint64_t>, kDenialNames.size()> denials_{};
  mutable Mutex mutex_;
  Secrets secrets_ ABSL_GUARDED_BY(mutex_);
  Throttle warnings_{std::chrono::seconds(10)};
};

// What the client of one connection may do. Not thread-safe.
class Access {
 public:
  // Without a guard it may do everything.
  Access(Guard* guard, const Stream& stream);

  const Guard* guard() const { return guard_; }
  Role role() const { return role_; }
  CheckpointCaller checkpoint_caller() const;

  absl::Status SignIn(const std::string& token);
  // Follows a reload. False if that has withdrawn the client's token.
  bool Renew();
  // `action` is for the error.
  absl::Status Require(Role needed, std::string_view action) const;

 private:
  Guard* const guard_;
  const Stream& stream_;
  std::string token_;
  uint64_t generation_ = 0;
  Role role_ = Role::kAdmin;
};

}  // namespace hotrow::service

#endif  // HOTROW_SERVER_SERVICE_GUARD_H_
