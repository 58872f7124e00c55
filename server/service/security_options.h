#ifndef HOTROW_SERVER_SERVICE_SECURITY_OPTIONS_H_
#define HOTROW_SERVER_SERVICE_SECURITY_OPTIONS_H_

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace hotrow::service {

// Each may do all that those before it may.
enum class Role : uint8_t { kNone, kRead, kWrite, kAdmin };

inline constexpr std::array kTokenRoles = {Role::kRead, Role::kWrite, Role::kAdmin};

constexpr std::string_view RoleName(Role role) {
  constexpr std::array<std::string_view, 4> kNames = {"no", "read", "write", "admin"};
  return kNames[static_cast<size_t>(role)];
}

// Empty means unset.
struct SecurityOptions {
  struct Tokens {
    std::string file;
    std::string token;  // One more, beside the file's.
  };

  Tokens& TokensOf(Role role) { return tokens[static_cast<size_t>(role) - 1]; }
  const Tokens& TokensOf(Role role) const { return tokens[static_cast<size_t>(role) - 1]; }

  std::string tls_cert;
  std::string tls_key;
  std::string tls_ca;  // By which a node checks the others.
  std::array<Tokens, kTokenRoles.size()> tokens;
  bool insecure = false;  // Whether it may listen beyond loopback without TLS and tokens.
};

}  // namespace hotrow::service

#endif  // HOTROW_SERVER_SERVICE_SECURITY_OPTIONS_H_
