#include "cli/server_settings.h"

#include <cstdlib>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "cli/config_file.h"
#include "cli/setting_list.h"
#include "common/cgroup.h"
#include "common/logging.h"
#include "common/net/tls_context.h"
#include "common/net/tokens.h"
#include "common/status.h"
#include "server/cluster/cluster_engine.h"

namespace hotrow::cli {
namespace {

using service::ServerOptions;

absl::Status ReadTokenVariables(service::SecurityOptions& security) {
  for (const service::Role role : service::kTokenRoles) {
    const std::string name = absl::AsciiStrToUpper(fmt::format("HOTROW_{}_TOKEN", RoleName(role)));
    const char* const text = std::getenv(name.c_str());
    if (text == nullptr) continue;
    const absl::StatusOr<std::string> token = ParseToken(text);
    if (!token.ok()) return Annotate(token.status(), name);
    security.TokensOf(role).token = *token;
  }
  return absl::OkStatus();
}

// libcurl reads the files only as it connects, and would take a fault in them for an outage.
absl::Status CheckEtcdTls(const ServerOptions& options) {
  const auto& [ca, cert, key] = options.cluster->etcd_tls;
  for (const std::string& url : options.cluster->etcd) {
    if (url.starts_with("https://")) continue;
    if (!ca.empty() || !cert.empty() || !key.empty()) {
      return Invalid("--etcd-ca, --etcd-cert and --etcd-key are for https, but etcd is {}",
                     Quote(url));
    }
    if (!options.security.tls_cert.empty()) {
      LogWarning(fmt::format("etcd at {} has no TLS: whoever reaches it can change the cluster",
                             Quote(url)));
    }
  }
  if (cert.empty() != key.empty()) return Invalid("--etcd-cert and --etcd-key go together");
  if (!ca.empty()) HOTROW_RETURN_IF_ERROR(TlsContext::ForClient(ca).status());
  return cert.empty() ? absl::OkStatus() : TlsContext::ForServer(cert, key).status();
}

// Tries the value among the defaults first, so that a limit of the engine or of clusters is
// reported with the flag or the line that broke it.
absl::Status ApplySetting(const Setting& setting, const std::string& text, ServerOptions& options) {
  ServerOptions trial = {.engine = {.directory = "."}};
  trial.cluster = {.etcd = {"http://etcd"}, .cluster = "cluster", .node = "node"};
  HOTROW_RETURN_IF_ERROR(setting.set(text, trial));
  HOTROW_RETURN_IF_ERROR(engine::ValidateEngineOptions(trial.engine));
  HOTROW_RETURN_IF_ERROR(cluster::ValidateClusterOptions(*trial.cluster));
  return setting.set(text, options);
}

absl::Status CheckClusterSettings(const cluster::ClusterOptions& options) {
  if (options.etcd.empty()) {
    return Invalid(
        "--cluster, --node, --replicas, --min-copies, --advertise, --zone, --weight, "
        "--repair-after, --test-timers and the files for etcd are for a node of a cluster: "
        "give --etcd too, or leave them out");
  }
  if (options.cluster.empty() || options.node.empty()) {
    return Invalid("--etcd needs --cluster and --node, the names of the cluster and of this node");
  }
  return cluster::ValidateClusterOptions(options);
}

absl::Status CheckEntryType(ValueKind kind, const ConfigEntry& entry) {
  using Type = ConfigEntry::Type;
  const auto require = [&](bool right, std::string_view wanted) {
    return right ? absl::OkStatus() : Invalid("must be {}, but is {}", wanted, entry.type_name);
  };
  switch (kind) {
    case ValueKind::kSize:
      return require(entry.type == Type::kString || entry.type == Type::kInteger,
                     "a string such as \"512MiB\" or a whole number of bytes");
    case ValueKind::kCount:
      return require(entry.type == Type::kInteger, "a whole number");
    case ValueKind::kNumber:
      return require(entry.type == Type::kInteger || entry.type == Type::kFloat, "a number");
    case ValueKind::kTexts:
      return require(entry.type == Type::kString || entry.type == Type::kStrings,
                     "a string or an array of strings");
    case ValueKind::kBoolean:
    case ValueKind::kSwitch:
      return require(entry.type == Type::kBoolean, "true or false");
    default:
      return require(entry.type == Type::kString, "a string");
  }
}

absl::Status ApplyEntry(const ConfigEntry& entry, const std::filesystem::path& file,
                        ServerOptions& options) {
  std::string keys;
  for (const Setting& setting : Settings()) {
    keys += (keys.empty() ? "" : ", ") + setting.key;
    if (setting.key != entry.key) continue;
    HOTROW_RETURN_IF_ERROR(Annotate(CheckEntryType(setting.kind, entry), entry.key));
    std::string value = entry.value;
    if (setting.kind == ValueKind::kPath && !value.empty()) value = file.parent_path() / value;
    return Annotate(ApplySetting(setting, value, options), entry.key);
  }
  return Invalid("unknown key {}: the keys, all at the top level, are {}", Quote(entry.key), keys);
}

}  // namespace

std::vector<Parameter> ServerParameters() {
  std::vector<Parameter> parameters;
  for (const Setting& setting : Settings()) {
    parameters.push_back(
        {setting.kind == ValueKind::kSwitch ? Parameter::Kind::kSwitch : Parameter::Kind::kOption,
         FlagFor(setting.key), setting.value_name, setting.help});
  }
  parameters.push_back({Parameter::Kind::kOption, "--config", "FILE.toml",
                        "The same settings, as in data_dir = \"rows\"; flags override them"});
  return parameters;
}

absl::StatusOr<ServerOptions> ReadServerOptions(const Arguments& arguments) {
  const CgroupLimits limits = ReadCgroupLimits();
  ServerOptions options = {.engine = {.memory_bytes = DefaultBudgetWithin(limits)}};
  if (const auto path = arguments.Find("--config")) {
    HOTROW_ASSIGN_OR_RETURN(const std::vector<ConfigEntry> entries, ReadConfigFile(*path));
    for (const ConfigEntry& entry : entries) {
      HOTROW_RETURN_IF_ERROR(Annotate(ApplyEntry(entry, *path, options),
                                      fmt::format("{}, line {}", Quote(*path), entry.line)));
    }
  }
  for (const Setting& setting : Settings()) {
    const std::string flag = FlagFor(setting.key);
    if (const auto value = arguments.Find(flag)) {
      HOTROW_RETURN_IF_ERROR(Annotate(ApplySetting(setting, *value, options), flag));
    }
  }
  if (options.engine.directory.empty()) {
    return Invalid("name the store's directory with --data-dir, or as data_dir in a --config file");
  }
  if (options.engine.directory.find("://") != std::string::npos) {
    return Invalid("{} is not a directory: give --data-dir a path, and --listen the address",
                   Quote(options.engine.directory));
  }
  HOTROW_RETURN_IF_ERROR(CheckBudgetFits("--memory", options.engine.memory_bytes, limits));
  HOTROW_RETURN_IF_ERROR(ReadTokenVariables(options.security));
  if (!options.cluster) return options;
  HOTROW_RETURN_IF_ERROR(CheckClusterSettings(*options.cluster));
  HOTROW_RETURN_IF_ERROR(CheckEtcdTls(options));
  HOTROW_RETURN_IF_ERROR(
      cluster::ClusterEngine::Validate(options.engine, *options.cluster, options.listen));
  return options;
}

}  // namespace hotrow::cli
