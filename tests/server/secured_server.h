#ifndef HOTROW_TESTS_SERVER_SECURED_SERVER_H_
#define HOTROW_TESTS_SERVER_SECURED_SERVER_H_

#include <fstream>

#include "common/net/tls_context.h"
#include "common/status.h"
#include "hotrow/hotrow.h"
#include "server/service/server.h"
#include "tests/support/certificate.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"

namespace hotrow::test {

using service::Role;

inline Deadline InAMinute() { return Deadline::After(std::chrono::minutes(1)); }
inline std::string TokenOf(Role role) {
  return fmt::format("the-secret-of-the-{}-role", RoleName(role));
}

// A server in this process, with TLS and a token for each role.
class Security : public ::testing::Test {
 protected:
  Security() {
    options_.security = {.tls_cert = certificate_.cert, .tls_key = certificate_.key};
    for (const Role role : service::kTokenRoles) {
      options_.security.TokensOf(role).file = Write(std::string(RoleName(role)), TokenOf(role));
    }
  }

  std::string Write(const std::string& name, const std::string& text) const {
    std::ofstream(dir_ / name) << text;
    return dir_ / name;
  }

  void Start() { server_ = Must(service::Server::Start(options_)); }
  std::string target() const { return "hotrow://" + server_->address().ToString(); }
  absl::StatusOr<Store> Open(const std::string& token) const {
    return Store::Open(target(), {.token = token, .ca_file = certificate_.cert});
  }
  Store OpenAs(Role role) const { return Must(Open(TokenOf(role))); }
  TlsContext::Ptr Trust() const { return Must(TlsContext::ForClient(certificate_.cert)); }

  TempDir dir_;
  Certificate certificate_{dir_ / "server"};
  service::ServerOptions options_ = {
      .engine = {.directory = dir_ / "data", .memory_bytes = 64 * kMiB},
      .listen = {"127.0.0.1", 0},
      .http = Address{"127.0.0.1", 0}};
  std::unique_ptr<service::Server> server_;
};

}  // namespace hotrow::test

#endif  // HOTROW_TESTS_SERVER_SECURED_SERVER_H_
