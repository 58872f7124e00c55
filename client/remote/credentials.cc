#include "client/remote/credentials.h"

#include <cstdlib>
#include <filesystem>

#include "common/net/tokens.h"
#include "common/status.h"

namespace hotrow::internal {
namespace {

// A setting, and where it came from.
struct Sourced {
  Sourced(const std::optional<std::string>& option, const char* name, const char* variable) {
    const char* const text = option || variable == nullptr ? nullptr : std::getenv(variable);
    value = option.value_or(text != nullptr ? text : "");
    source = text != nullptr ? variable : name;
  }

  std::string value;
  const char* source;
};

}  // namespace

absl::StatusOr<wire::Credentials> CredentialsFor(const StoreOptions& options) {
  const bool given = options.token || options.token_file;
  const Sourced token(options.token, "token", given ? nullptr : "HOTROW_TOKEN");
  const Sourced file(options.token_file, "token_file", given ? nullptr : "HOTROW_TOKEN_FILE");
  const Sourced ca(options.ca_file, "ca_file", "HOTROW_CA_FILE");

  wire::Credentials credentials;
  if (!token.value.empty() && !file.value.empty()) {
    return Invalid("both {} and {} are set: keep one", token.source, file.source);
  }
  if (!token.value.empty()) {
    const absl::StatusOr<std::string> parsed = ParseToken(token.value);
    if (!parsed.ok()) return Annotate(parsed.status(), token.source);
    credentials.token = *parsed;
  }
  if (!file.value.empty()) {
    const auto tokens = ReadTokenFile(file.value);
    if (!tokens.ok()) return Annotate(tokens.status(), file.source);
    credentials.token = tokens->front();
    std::error_code error;  // A pipe cannot be read again.
    if (std::filesystem::is_regular_file(file.value, error)) {
      credentials.token_file = std::filesystem::absolute(file.value, error);
    }
  }
  if (!ca.value.empty()) {
    const absl::StatusOr<TlsContext::Ptr> tls = TlsContext::ForClient(ca.value);
    if (!tls.ok()) return Annotate(tls.status(), ca.source);
    credentials.tls = *tls;
  }
  return credentials;
}

}  // namespace hotrow::internal
