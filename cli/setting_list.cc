#include "cli/setting_list.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "cli/url_passwords.h"
#include "common/status.h"

namespace hotrow::cli {
namespace {

using service::ServerOptions;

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

// Such as "lag_limit=4,disk_limit=12". Those that are not named keep their defaults.
absl::StatusOr<cluster::Timers> ParseTimers(const std::string& text) {
  cluster::Timers timers;
  for (const absl::string_view entry : absl::StrSplit(text, ',')) {
    const std::pair<std::string, std::string> parts =
        absl::StrSplit(entry, absl::MaxSplits('=', 1));
    const auto* const timer =
        std::ranges::find(cluster::kNamedTimers, parts.first, &cluster::NamedTimer::name);
    if (timer == std::end(cluster::kNamedTimers)) {
      std::string names;
      for (const auto& [name, field] : cluster::kNamedTimers) {
        names.append(names.empty() ? "" : ", ").append(name);
      }
      return Invalid("{} is not a timer that can be set: those are {}", Quote(parts.first), names);
    }
    const absl::StatusOr<std::chrono::milliseconds> time = ParseSeconds(parts.second);
    if (!time.ok()) return Annotate(time.status(), parts.first);
    timers.*timer->field = *time;
  }
  return timers;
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
      {"etcd", ValueKind::kTexts, "URL,...",
       "Be a node of a cluster whose map is in this etcd, at http[s]://[USER:PASSWORD@]HOST:PORT",
       [](Text text, ServerOptions& options) {
         HOTROW_ASSIGN_OR_RETURN(const UrlList list, ParseUrlList(text));
         ClusterOf(options).etcd = list.urls;
         options.etcd_login = {list.user, list.password};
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
       WithDefault("Copies of each shard, fixed when the cluster is created",
                   "3, or as many as there are nodes"),
       [](Text text, ServerOptions& options) {
         return SetFrom(ParseCount(text, 1), ClusterOf(options).replicas);
       }},
      {"min_copies", ValueKind::kCount, "N",
       WithDefault("In-sync copies that a write needs, fixed likewise", "one fewer, at least 1"),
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
      {"test_timers", ValueKind::kText, "NAME=SECONDS,...",
       "For hotrow's own tests only: changes a node's timers",
       [](Text text, ServerOptions& options) {
         return SetFrom(ParseTimers(text), ClusterOf(options).timers);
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
       WithDefault("Where checkpoints go; a cluster's nodes share one",
                   "DIR.checkpoints, beside the data directory"),
       [](Text text, ServerOptions& options) {
         options.engine.checkpoint_directory = text;
         return absl::OkStatus();
       }},
      {"listen", ValueKind::kText, "HOST:PORT",
       WithDefault("Where to listen; port 0 takes a free one", defaults.listen.ToString()),
       [](Text text, ServerOptions& options) {
         return SetFrom(Address::Parse(text), options.listen);
       }},
      {"http", ValueKind::kText, "HOST:PORT", "Serve metrics, probes and a status page here",
       [](Text text, ServerOptions& options) {
         return SetFrom(Address::Parse(text), options.http);
       }},
      {"memory", ValueKind::kSize, "SIZE",
       WithDefault("The memory budget",
                   FormatSize(defaults.engine.memory_bytes) + ", or half of a smaller container"),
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
       WithDefault("Connections beyond these are turned away",
                   "1024, or fewer with a small budget or few file descriptors"),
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

absl::Status SetPath(const std::string& text, std::string& field) {
  field = text;
  return text.empty() ? Invalid("the name of the file is empty") : absl::OkStatus();
}

template <service::Role kRole>
Setting TokenFileSetting(std::string_view who) {
  return {fmt::format("{}_token_file", RoleName(kRole)), ValueKind::kPath, "FILE",
          fmt::format("Tokens, one to a line, for {}", who),
          [](const std::string& text, ServerOptions& options) {
            return SetPath(text, options.security.TokensOf(kRole).file);
          }};
}

std::vector<Setting> SecuritySettings() {
  using Text = const std::string&;
  using service::Role;
  return {
      {"tls_cert", ValueKind::kPath, "FILE", "Take only TLS, with this certificate chain in PEM",
       [](Text text, ServerOptions& options) { return SetPath(text, options.security.tls_cert); }},
      {"tls_key", ValueKind::kPath, "FILE", "Its private key",
       [](Text text, ServerOptions& options) { return SetPath(text, options.security.tls_key); }},
      {"tls_ca", ValueKind::kPath, "FILE", "The authorities of the other nodes' certificates",
       [](Text text, ServerOptions& options) { return SetPath(text, options.security.tls_ca); }},
      TokenFileSetting<Role::kRead>("lookups and monitoring"),
      TokenFileSetting<Role::kWrite>("training and imports"),
      TokenFileSetting<Role::kAdmin>("operators and other nodes"),
      {"insecure", ValueKind::kSwitch, "", "Listen beyond loopback without TLS and tokens",
       [](Text text, ServerOptions& options) {
         options.security.insecure = text != "false";
         return absl::OkStatus();
       }},
      {"etcd_ca", ValueKind::kPath, "FILE",
       WithDefault("The authorities of etcd's certificates", "the system's"),
       [](Text text, ServerOptions& options) {
         return SetPath(text, ClusterOf(options).etcd_tls.ca);
       }},
      {"etcd_cert", ValueKind::kPath, "FILE", "The certificate that etcd is shown",
       [](Text text, ServerOptions& options) {
         return SetPath(text, ClusterOf(options).etcd_tls.cert);
       }},
      {"etcd_key", ValueKind::kPath, "FILE", "Its private key",
       [](Text text, ServerOptions& options) {
         return SetPath(text, ClusterOf(options).etcd_tls.key);
       }},
  };
}

}  // namespace

std::vector<Setting> Settings() {
  std::vector<Setting> settings = NodeSettings();
  for (Setting& setting : SecuritySettings()) settings.push_back(std::move(setting));
  for (Setting& setting : ClusterSettings()) settings.push_back(std::move(setting));
  return settings;
}

}  // namespace hotrow::cli
