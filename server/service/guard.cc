#include "server/service/guard.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <algorithm>
#include <cstring>

#include "common/logging.h"
#include "common/net/tokens.h"
#include "common/small_file.h"
#include "common/status.h"
#include "server/cluster/node_view.h"

namespace hotrow::service {

absl::StatusOr<std::unique_ptr<Guard>> Guard::Create(SecurityOptions options,
                                                     std::optional<std::string> node_host) {
  std::unique_ptr<Guard> guard(new Guard(std::move(options), std::move(node_host)));
  HOTROW_RETURN_IF_ERROR(guard->Reload());
  return guard;
}

absl::Status Guard::Reload() {
  Secrets secrets;
  HOTROW_RETURN_IF_ERROR(LoadTls(secrets));
  HOTROW_RETURN_IF_ERROR(LoadTokens(secrets));
  const MutexLock lock(mutex_);
  secrets_ = std::move(secrets);
  ++generation_;
  return absl::OkStatus();
}

absl::Status Guard::LoadTls(Secrets& secrets) const {
  if (options_.tls_cert.empty() && options_.tls_key.empty() && options_.tls_ca.empty()) {
    return absl::OkStatus();
  }
  if (options_.tls_cert.empty() || options_.tls_key.empty()) {
    return Invalid("TLS needs both --tls-cert and --tls-key");
  }
  if (node_host_ && options_.tls_ca.empty()) {
    return Invalid("with TLS, a node of a cluster needs --tls-ca to check the other nodes");
  }
  HOTROW_ASSIGN_OR_RETURN(secrets.tls, TlsContext::ForServer(options_.tls_cert, options_.tls_key));
  if (options_.tls_ca.empty()) return absl::OkStatus();
  HOTROW_ASSIGN_OR_RETURN(secrets.for_peers.tls, TlsContext::ForClient(options_.tls_ca));
  if (!node_host_) return absl::OkStatus();
  return Annotate(secrets.for_peers.tls->CheckTrusts(*secrets.tls, *node_host_),
                  "other nodes would refuse this one");
}

absl::Status Guard::LoadTokens(Secrets& secrets) const {
  for (const Role role : kTokenRoles) {
    const SecurityOptions::Tokens& given = options_.TokensOf(role);
    std::vector<std::string> tokens;
    if (!given.file.empty()) {
      HOTROW_RETURN_IF_ERROR(CheckRereadable(given.file));
      HOTROW_ASSIGN_OR_RETURN(tokens, ReadTokenFile(given.file));
    }
    if (!given.token.empty()) tokens.push_back(given.token);
    if (role == Role::kAdmin && !tokens.empty()) secrets.for_peers.token = tokens.front();
    for (const std::string& token : tokens) {
      const Digest digest = DigestOf(token);
      for (const auto& [other, other_role] : secrets.tokens) {
        if (other != digest || other_role == role) continue;
        return Invalid("one token is given for both the {} role and the {} role",
                       RoleName(other_role), RoleName(role));
      }
      secrets.tokens.emplace_back(digest, role);
    }
  }
  if (node_host_ && !secrets.tokens.empty() && secrets.for_peers.token.empty()) {
    return Invalid("nodes show each other an admin token: give --admin-token-file too");
  }
  return absl::OkStatus();
}

absl::Status Guard::CheckListener(const Listener& listener) const {
  const MutexLock lock(mutex_);
  const bool has_tokens = !secrets_.tokens.empty();
  if (listener.is_loopback || (secrets_.tls && has_tokens)) return absl::OkStatus();
  const std::string_view lacking = secrets_.tls ? "tokens" : has_tokens ? "TLS" : "TLS and tokens";
  if (options_.insecure) {
    LogWarning(fmt::format("listening on {} without {}: whoever is on its network can get in",
                           listener.address.ToString(), lacking));
    return absl::OkStatus();
  }
  return Error(absl::StatusCode::kFailedPrecondition,
               "refusing to listen on {}, which is beyond loopback, without {}: give --tls-cert, "
               "--tls-key and --admin-token-file, or on a network that you trust, --insecure",
               listener.address.ToString(), lacking);
}

TlsContext::Ptr Guard::tls() const {
  const MutexLock lock(mutex_);
  return secrets_.tls;
}

bool Guard::HasExpired() const {
  const TlsContext::Ptr context = tls();
  return context != nullptr && context->expiry() < std::time(nullptr);
}

void Guard::AddProblemTo(StoreStatus& status) const {
  if (!HasExpired()) return;
  std::string problem = cluster::kExpiredCertificate;
  if (status.cluster) {
    problem = fmt::format("the node at {}: {}", Quote(node_host_.value_or("")), problem);
    status.cluster->problems.push_back({problem, cluster::kRenewCertificate});
  }
  status.problems.push_back(std::move(problem));
}

wire::Credentials Guard::for_peers() const {
  const MutexLock lock(mutex_);
  return secrets_.for_peers;
}

Guard::Digest Guard::DigestOf(std::string_view token) {
  Digest digest{};
  HOTROW_CHECK(SHA256(reinterpret_cast<const unsigned char*>(token.data()), token.size(),
                      digest.data()) != nullptr);
  return digest;
}

uint64_t Guard::FingerprintOf(std::string_view token) {
  uint64_t fingerprint = 0;
  memcpy(&fingerprint, DigestOf(token).data(), sizeof fingerprint);
  return fingerprint | 1;
}

// Its time tells nothing of how near a guess was.
Role Guard::RoleOf(std::string_view token) const {
  const MutexLock lock(mutex_);
  if (secrets_.tokens.empty()) return Role::kAdmin;
  const Digest digest = DigestOf(token);
  Role found = Role::kNone;
  for (const auto& [known, role] : secrets_.tokens) {
    if (CRYPTO_memcmp(known.data(), digest.data(), digest.size()) == 0) found = role;
  }
  return found;
}

void Guard::NoteDenial(Denial denial, std::string_view client, std::string_view why) {
  ++denials_[static_cast<size_t>(denial)];
  if (warnings_.Admits()) LogWarning(fmt::format("denied a client at {}: {}", client, why));
}

Access::Access(Guard* guard, const Stream& stream) : guard_(guard), stream_(stream) { Renew(); }

absl::Status Access::SignIn(const std::string& token) {
  if (guard_ == nullptr) return absl::OkStatus();
  generation_ = guard_->generation();
  role_ = guard_->RoleOf(token);
  token_ = role_ != Role::kNone ? token : "";
  if (role_ != Role::kNone) return absl::OkStatus();
  // With an empty one, a client only asks whether it needs any.
  if (!token.empty())
    guard_->NoteDenial(Guard::Denial::kToken, stream_.PeerHost(), "its token is wrong");
  return absl::UnauthenticatedError("the token is not one of this server's");
}

CheckpointCaller Access::checkpoint_caller() const {
  return role_ == Role::kAdmin ? CheckpointCaller::kAdmin
                               : CheckpointCaller{Guard::FingerprintOf(token_)};
}

bool Access::Renew() {
  if (guard_ == nullptr || guard_->generation() == generation_) return true;
  generation_ = guard_->generation();
  role_ = guard_->RoleOf(token_);
  return role_ != Role::kNone || token_.empty();
}

absl::Status Access::Require(Role needed, std::string_view action) const {
  if (role_ >= needed) return absl::OkStatus();
  if (role_ == Role::kNone) {
    guard_->NoteDenial(Guard::Denial::kToken, stream_.PeerHost(), "it has no token");
    return absl::UnauthenticatedError(
        "the server needs a token: set HOTROW_TOKEN or HOTROW_TOKEN_FILE");
  }
  const std::string why =
      fmt::format("{} needs a token with the {} role, but this one has the {} role", action,
                  RoleName(needed), RoleName(role_));
  guard_->NoteDenial(Guard::Denial::kRole, stream_.PeerHost(), why);
  return absl::PermissionDeniedError(why);
}

}  // namespace hotrow::service
