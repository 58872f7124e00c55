#include "cli/server_settings.h"

#include <charconv>
#include <cmath>
#include <filesystem>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "cli/config_file.h"
#include "common/status.h"

namespace hotrow::cli {
namespace {

using service::ServerOptions;

enum class ValueKind : uint8_t { kText, kTexts, kPath, kSize, kCount, kNumber, kBoolean };

struct Setting {
  std::string key;
  ValueKind kind;
  std::string value_name;
  std::string help;
  absl::Status (*set)(const std::string& text, ServerOptions& options);
};

absl::StatusOr<uint32_t> ParseCount(const std::string& text, uint32_t least) {
  uint32_t count = 0;
  const char* const end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data(), end, count);
  if (parsed.ec == std::errc::result_out_of_range) return Invalid("{} is too large", Quote(text));
  if (parsed.ec == std::errc() && parsed.ptr == end && count >= least) return count;
  return Invalid("{} is not a whole number of at least {}", Quote(text), least);
}

absl::StatusOr<bool> ParseBoolean(const std::string& text) {
  if (text == "on" || text == "off") return text == "on";
  if (bool value = false; absl::SimpleAtob(text, &value)) return value;
  return Invalid("{} is neither true nor false", Quote(text));
}

absl::StatusOr<double> ParseNumber(const std::string& text) {
  if (double value = 0; absl::SimpleAtod(text, &value) && std::isfinite(value)) return value;
  return Invalid("{} is not a number", Quote(text));
}

absl::StatusOr<std::chrono::milliseconds> ParseSeconds(const std::string& text) {
  constexpr double kMost = 1e9;  // As good as never, and safe to add to a clock.
  const absl::StatusOr<double> seconds = ParseNumber(text);
  if (seconds.ok() && *seconds >= 0 && *seconds <= kMost) {
    return std::chrono::milliseconds(std::llround(*seconds * 1000));
  }
  return Invalid("{} is not a number of seconds from 0 to {:.0f}", Quote(text), kMost);
}

template <typename Value, typename Field>
absl::Status SetFrom(const absl::StatusOr<Value>& value, Field& field) {
  if (value.ok()) field = *value;
  return value.status();
}

template <typename Value>
std::string WithDefault(std::string_view help, const Value& default_value) {
  return fmt::format("{} (default: {})", help, default_value);
}

cluster::ClusterOptions& ClusterOf(ServerOptions& options) {
  return options.cluster ? *options.cluster : options.cluster.emplace();
}

std::vector<Setting> ClusterSettings() {
  using Text = const std::string&;
  const cluster::ClusterOptions defaults;
  return {
      {"etcd", ValueKind::kTexts, "URL,...", "Be a node of a cluster whose map is in this etcd",
       [](Text text, ServerOptions& options) {
         const std::vector<std::string> urls = absl::StrSplit(text, ',');
         ClusterOf(options).etcd = urls;
         return absl::OkStatus();
       }},
      {"cluster", ValueKind::kText, "NAME", "The cluster to join, created if absent",
       [](Text text, ServerOptions& options) {
         ClusterOf(options).cluster = text;
         return absl::OkStatus();
       }},
      {"node", ValueKind::kText, "NAME", "This node's name in the cluster",
       [](Text text, ServerOptions& options) {
         ClusterOf(options).node = text;
         return absl::OkStatus();
       }},
      {"replicas", ValueKind::kCount, "N",
       WithDefault("Copies of each shard, fixed when the cluster is created", 2),
       [](Text text, ServerOptions& options) {
         return SetFrom(ParseCount(text, 1), ClusterOf(options).replicas);
       }},
      {"min_copies", ValueKind::kCount, "N",
       WithDefault("In-sync copies that a write needs, fixed likewise", 1),
       [](Text text, ServerOptions& options) {
         return SetFrom(ParseCount(text, 1), ClusterOf(options).min_copies);
       }},
      {"advertise", ValueKind::kText, "HOST:PORT",
       WithDefault("Where clients and other nodes reach this one", "as --listen"),
       [](Text text, ServerOptions& options) {
         return SetFrom(Address::Parse(text), ClusterOf(options).advertise);
       }},
      {"zone", ValueKind::kText, "NAME",
       WithDefault("A shard's replicas are kept in different zones", "a zone of its own"),
       [](Text text, ServerOptions& options) {
         ClusterOf(options).zone = text;
         return absl::OkStatus();
       }},
      {"weight", ValueKind::kNumber, "X",
       WithDefault("This node's share of the shards, relative to others", defaults.weight),
       [](Text text, ServerOptions& options) {
         return SetFrom(ParseNumber(text), ClusterOf(options).weight);
       }},
      {"repair_after", ValueKind::kNumber, "SECONDS",
       WithDefault("How long a node may be away before its replicas are made anew",
                   std::chrono::duration<double>(defaults.repair_after).count()),
       [](Text text, ServerOptions& options) {
         return SetFrom(ParseSeconds(text), ClusterOf(options).repair_after);
       }},
  };
}

std::vector<Setting> NodeSettings() {
  using Text = const std::string&;
  const ServerOptions defaults;
  return {
      {"data_dir", ValueKind::kPath, "DIR", "The store's directory, created if absent",
       [](Text text, ServerOptions& options) {
         options.engine.directory = text;
         return absl::OkStatus();
       }},
      {"checkpoint_dir", ValueKind::kPath, "DIR",
       WithDefault("Where checkpoints go; a cluster's nodes share one", "in the store's directory"),
       [](Text text, ServerOptions& options) {
         options.engine.checkpoint_directory = text;
         return absl::OkStatus();
       }},
      {"listen", ValueKind::kText, "HOST:PORT",
       WithDefault("Where to listen; port 0 takes a free one", defaults.listen.ToString()),
       [](Text text, ServerOptions& options) {
         return SetFrom(Address::Parse(text), options.listen);
       }},
      {"memory", ValueKind::kSize, "SIZE",
       WithDefault("The memory budget", FormatSize(defaults.engine.memory_bytes)),
       [](Text text, ServerOptions& options) {
         return SetFrom(ParseSize(text), options.engine.memory_bytes);
       }},
      {"durability", ValueKind::kText, "sync|log|none",
       WithDefault("What an acknowledged write survives",
                   DurabilityName(defaults.engine.durability)),
       [](Text text, ServerOptions& options) {
         return SetFrom(ParseDurability(text), options.engine.durability);
       }},
      {"shards", ValueKind::kCount, "N",
       WithDefault("Fixed when the store is created", engine::kDefaultShards),
       [](Text text, ServerOptions& options) {
         return SetFrom(ParseCount(text, 1), options.engine.shards);
       }},
      {"threads", ValueKind::kCount, "N",
       WithDefault("Threads that one call may use", "0, one per core"),
       [](Text text, ServerOptions& options) {
         return SetFrom(ParseCount(text, 0), options.engine.threads);
       }},
      {"max_connections", ValueKind::kCount, "N",
       WithDefault("Connections beyond these are turned away", defaults.max_connections),
       [](Text text, ServerOptions& options) {
         return SetFrom(ParseCount(text, 1), options.max_connections);
       }},
      {"max_lookups", ValueKind::kCount, "N",
       WithDefault("Lookups that run at once", "4 per core, at least 16"),
       [](Text text, ServerOptions& options) {
         return SetFrom(ParseCount(text, 1), options.work.max_lookups);
       }},
      {"max_writes", ValueKind::kCount, "N",
       WithDefault("Writes that run at once", defaults.work.max_writes),
       [](Text text, ServerOptions& options) {
         return SetFrom(ParseCount(text, 1), options.work.max_writes);
       }},
      {"max_waiting", ValueKind::kCount, "N",
       WithDefault("Calls of each kind that may wait; more are refused", defaults.work.max_waiting),
       [](Text text, ServerOptions& options) {
         return SetFrom(ParseCount(text, 0), options.work.max_waiting);
       }},
      {"direct_io", ValueKind::kBoolean, "BOOL",
       WithDefault("Bypass the page cache where possible", defaults.engine.direct_io),
       [](Text text, ServerOptions& options) {
         return SetFrom(ParseBoolean(text), options.engine.direct_io);
       }},
      {"io_uring", ValueKind::kBoolean, "BOOL",
       WithDefault("Read through io_uring where possible", defaults.engine.io_uring),
       [](Text text, ServerOptions& options) {
         return SetFrom(ParseBoolean(text), options.engine.io_uring);
       }},
  };
}

std::vector<Setting> Settings() {
  std::vector<Setting> settings = NodeSettings();
  for (Setting& setting : ClusterSettings()) settings.push_back(std::move(setting));
  return settings;
}

// Tries the value among the defaults first, so that a limit of the engine or of clusters is
// reported with the flag or the line that broke it.
absl::Status ApplySetting(const Setting& setting, const std::string& text, ServerOptions& options) {
  ServerOptions trial = {.engine = {.directory = "."}};
  ClusterOf(trial) = {.etcd = {"http://etcd"}, .cluster = "cluster", .node = "node"};
  HOTROW_RETURN_IF_ERROR(setting.set(text, trial));
  HOTROW_RETURN_IF_ERROR(engine::ValidateEngineOptions(trial.engine));
  HOTROW_RETURN_IF_ERROR(cluster::ValidateClusterOptions(ClusterOf(trial)));
  return setting.set(text, options);
}

absl::Status CheckClusterSettings(const cluster::ClusterOptions& options) {
  if (options.etcd.empty()) {
    return Invalid(
        "--cluster, --node, --replicas, --min-copies, --advertise, --zone, --weight and "
        "--repair-after are for a node of a cluster: give --etcd too, or leave them out");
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
        {Parameter::Kind::kOption, FlagFor(setting.key), setting.value_name, setting.help});
  }
  parameters.push_back({Parameter::Kind::kOption, "--config", "FILE.toml",
                        "The same settings, as in data_dir = \"rows\"; flags override them"});
  return parameters;
}

absl::StatusOr<ServerOptions> ReadServerOptions(const Arguments& arguments) {
  ServerOptions options;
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
  if (options.cluster) HOTROW_RETURN_IF_ERROR(CheckClusterSettings(*options.cluster));
  return options;
}

}  // namespace hotrow::cli
