// Shards are many, so each is an array:
//
//   [epoch, primary_since, [member...], [target...], copy_bytes_per_s, committed]
//
// The last is 0 if it is absent, and the settings `..._follow_nodes` are false.
//
// A node is given by its index in "nodes". So is a member with the incarnation that its node has
// there; any other is [index, incarnation].

#include "server/cluster/map_json.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <limits>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "absl/container/flat_hash_map.h"
#include "common/counted.h"
#include "common/status.h"
#include "server/storage/catalog_file.h"
#include "server/storage/notes_json.h"
#include "server/storage/table_json.h"

namespace hotrow::cluster {
namespace {

constexpr uint32_t kMapFormat = 1;
// Several times the largest valid map. It bounds the memory that parsing takes.
constexpr size_t kMaxMapTextBytes = size_t{16} << 20;

std::string JsonString(const std::string& text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

void SeparateJsonItem(std::string& text) {
  if (text.back() != '[') text += ',';
}

void AppendShardsJson(const ClusterMap& map, std::string& text) {
  absl::flat_hash_map<std::string_view, size_t> indexes;
  for (const auto& [name, node] : map.nodes) indexes.emplace(name, indexes.size());
  // An unknown node gets an index that no reader accepts.
  const auto index_of = [&](std::string_view name) {
    const auto found = indexes.find(name);
    return found != indexes.end() ? found->second : indexes.size();
  };
  const auto out = std::back_inserter(text);
  for (const ShardRecord& shard : map.shards) {
    SeparateJsonItem(text);
    fmt::format_to(out, "[{},{},[", NumberOf(shard.epoch), NumberOf(shard.primary_since));
    for (const Member& member : shard.members) {
      SeparateJsonItem(text);
      if (map.IsCurrent(member)) {
        fmt::format_to(out, "{}", index_of(member.node));
      } else {
        fmt::format_to(out, "[{},{}]", index_of(member.node),
                       static_cast<uint64_t>(member.incarnation));
      }
    }
    text += "],[";
    for (const std::string& node : shard.target) {
      SeparateJsonItem(text);
      fmt::format_to(out, "{}", index_of(node));
    }
    fmt::format_to(out, "],{},{}]", shard.copy_bytes_per_s, NumberOf(shard.committed));
  }
}

std::string EncodeMapAround(const ClusterMap& map, std::span<const TableInfo> tables,
                            const CatalogNotes& notes) {
  std::string text = fmt::format(
      R"({{"format":{},"id":{},"version":{},"tables_version":{},"next_generation":{},"abandoned":{},)"
      R"("forked_below":{},)"
      R"("settings":{{"shards":{},"replicas":{},"min_copies":{},"durability":"{}",)"
      R"("replicas_follow_nodes":{},"min_copies_follow_nodes":{}}},"nodes":[)",
      kMapFormat, map.id, map.version, map.tables_version, map.next_generation, map.abandoned,
      NumberOf(map.forked_below), map.settings.shards, map.settings.replicas,
      map.settings.min_copies, DurabilityName(map.settings.durability),
      map.settings.replicas_follow_nodes, map.settings.min_copies_follow_nodes);
  for (const auto& [name, node] : map.nodes) {
    SeparateJsonItem(text);
    text += fmt::format(
        R"({{"name":{},"address":{},"zone":{},"weight":{},"incarnation":{},"run":{},"draining":{},)"
        R"("last_change":{}}})",
        JsonString(name), JsonString(node.address), JsonString(node.zone), node.weight,
        static_cast<uint64_t>(node.incarnation), node.run, node.draining, map.LastChangeBy(name));
  }
  text += R"(],"shards":[)";
  AppendShardsJson(map, text);
  return text + R"(],"tables":)" + EncodeTables(tables) + R"(,"notes":)" +
         storage::NotesToJson(notes) + "}";
}

// The readers below throw, as the library does, and ParseJsonWith catches both. None of them may
// copy or print a JSON value: those recurse, while parsing and destroying do not.

// The library would convert negative numbers, fractions and booleans.
template <typename Number = uint64_t>
Number WholeFromJson(const nlohmann::json& json) {
  if (!json.is_number_unsigned() || json.get<uint64_t>() > std::numeric_limits<Number>::max()) {
    throw std::invalid_argument("a whole number is missing or out of range");
  }
  return json.get<Number>();
}

const nlohmann::json::array_t& ArrayFromJson(const nlohmann::json& json) {
  return json.get_ref<const nlohmann::json::array_t&>();
}

// `nodes` are in the order of the text.
ShardRecord ShardFromJson(const nlohmann::json& json, const std::vector<Member>& nodes) {
  const auto node_at = [&](const nlohmann::json& index) -> const Member& {
    if (WholeFromJson(index) >= nodes.size()) {
      throw std::invalid_argument("a shard names an unknown node");
    }
    return nodes[WholeFromJson(index)];
  };
  // Checked here too, since each entry becomes a copy of a name.
  if (json.at(2).size() > nodes.size() || json.at(3).size() > nodes.size()) {
    throw std::invalid_argument("a shard names more nodes than there are");
  }
  ShardRecord shard = {.epoch = Epoch{WholeFromJson(json.at(0))},
                       .primary_since = Epoch{WholeFromJson(json.at(1))},
                       .copy_bytes_per_s = WholeFromJson(json.at(4))};
  if (json.size() > 5) shard.committed = storage::Sequence{WholeFromJson(json.at(5))};
  for (const nlohmann::json& member : ArrayFromJson(json.at(2))) {
    shard.members.push_back(member.is_array() ? Member{node_at(member.at(0)).node,
                                                       Incarnation{WholeFromJson(member.at(1))}}
                                              : node_at(member));
  }
  for (const nlohmann::json& node : ArrayFromJson(json.at(3))) {
    shard.target.push_back(node_at(node).node);
  }
  return shard;
}

absl::StatusOr<std::vector<TableInfo>> TablesFromJson(const nlohmann::json& json) {
  std::vector<TableInfo> tables;
  for (const nlohmann::json& entry : ArrayFromJson(json)) {
    HOTROW_ASSIGN_OR_RETURN(tables.emplace_back(), storage::TableFromJson(entry));
  }
  return tables;
}

absl::Status ValidateMapNode(const std::string& name, const NodeRecord& node) {
  constexpr size_t kLongestName = 128;
  if (name.empty() || name.size() > kLongestName) return Invalid("a node is named {}", Quote(name));
  if (std::isfinite(node.weight) && node.weight > 0) return absl::OkStatus();
  return Invalid("node {} has weight {}", Quote(name), node.weight);
}

absl::StatusOr<MapPtr> MapFromJson(const nlohmann::json& json) {
  const uint64_t format = WholeFromJson(json.at("format"));
  if (format > kMapFormat) {
    return Error(absl::StatusCode::kFailedPrecondition,
                 "the cluster's map is from a newer version of hotrow: it has format {}, and this "
                 "release reads up to {}; upgrade hotrow",
                 format, kMapFormat);
  }
  if (format == 0) return Invalid("there is no format 0");

  ClusterMap map = {.id = WholeFromJson(json.at("id")),
                    .version = WholeFromJson(json.at("version")),
                    .tables_version = WholeFromJson(json.at("tables_version")),
                    .next_generation = WholeFromJson(json.at("next_generation")),
                    .abandoned = json.at("abandoned").get<bool>(),
                    .forked_below = Epoch{WholeFromJson(json.at("forked_below"))}};
  const nlohmann::json& settings = json.at("settings");
  map.settings = {.shards = WholeFromJson<uint32_t>(settings.at("shards")),
                  .replicas = WholeFromJson<uint32_t>(settings.at("replicas")),
                  .min_copies = WholeFromJson<uint32_t>(settings.at("min_copies")),
                  .replicas_follow_nodes = settings.value("replicas_follow_nodes", false),
                  .min_copies_follow_nodes = settings.value("min_copies_follow_nodes", false)};
  HOTROW_ASSIGN_OR_RETURN(map.settings.durability,
                          ParseDurability(settings.at("durability").get<std::string>()));

  std::vector<Member> nodes;
  for (const nlohmann::json& entry : ArrayFromJson(json.at("nodes"))) {
    const auto name = entry.at("name").get<std::string>();
    const NodeRecord node = {.address = entry.at("address").get<std::string>(),
                             .zone = entry.at("zone").get<std::string>(),
                             .weight = entry.at("weight").get<double>(),
                             .incarnation = Incarnation{WholeFromJson(entry.at("incarnation"))},
                             .run = WholeFromJson(entry.at("run")),
                             .draining = entry.at("draining").get<bool>()};
    HOTROW_RETURN_IF_ERROR(ValidateMapNode(name, node));
    if (!map.nodes.emplace(name, node).second) return Invalid("it has node {} twice", Quote(name));
    nodes.push_back({name, node.incarnation});
    map.last_changes[name] = WholeFromJson(entry.at("last_change"));
  }
  for (const nlohmann::json& entry : ArrayFromJson(json.at("shards"))) {
    map.shards.push_back(ShardFromJson(entry, nodes));
  }
  HOTROW_ASSIGN_OR_RETURN(std::vector<TableInfo> tables, TablesFromJson(json.at("tables")));
  map.tables = std::make_shared<std::vector<TableInfo>>(std::move(tables));
  HOTROW_ASSIGN_OR_RETURN(CatalogNotes notes, storage::NotesFromJson(json.at("notes")));
  map.notes = std::make_shared<CatalogNotes>(std::move(notes));
  HOTROW_RETURN_IF_ERROR(ValidateMap(map));
  return std::make_shared<const ClusterMap>(std::move(map));
}

template <typename Result>
absl::StatusOr<Result> ParseJsonWith(absl::StatusOr<Result> (*read)(const nlohmann::json&),
                                     std::string_view text) {
  if (text.size() > kMaxMapTextBytes) return Invalid("it has {} bytes", text.size());
  try {
    return read(nlohmann::json::parse(text));
  } catch (const nlohmann::json::exception& error) {
    return Invalid("{}", Quote(error.what()));
  } catch (const std::invalid_argument& error) {
    return Invalid("{}", error.what());
  }
}

absl::Status ValidateShardNodes(const ClusterMap& map, size_t shard, std::string_view list,
                                std::vector<std::string_view> names) {
  if (names.empty()) return Invalid("shard {} has no {}", shard, list);
  std::sort(names.begin(), names.end());
  if (const auto twice = std::adjacent_find(names.begin(), names.end()); twice != names.end()) {
    return Invalid("shard {} has {} twice in its {}", shard, Quote(*twice), list);
  }
  for (const std::string_view name : names) {
    if (map.nodes.contains(name)) continue;
    return Invalid("shard {} has the unknown node {} in its {}", shard, Quote(name), list);
  }
  return absl::OkStatus();
}

absl::Status ValidateMapTables(const ClusterMap& map) {
  if (map.tables->size() > kMaxTables) return Invalid("it has {} tables", map.tables->size());
  std::vector<uint64_t> generations;
  std::string_view previous;
  for (const TableInfo& table : *map.tables) {
    HOTROW_RETURN_IF_ERROR(ValidateTableName(table.name));
    HOTROW_RETURN_IF_ERROR(ValidateTableSpec(table.spec));
    if (table.name <= previous) return Invalid("table {} is out of order", Quote(table.name));
    previous = table.name;
  }
  for (const TableInfo* const table : storage::WithStaged(*map.tables, *map.notes)) {
    if (table->generation == 0 || table->generation >= map.next_generation) {
      return Invalid("table {} has a bad generation", Quote(table->name));
    }
    generations.push_back(table->generation);
  }
  std::sort(generations.begin(), generations.end());
  if (std::adjacent_find(generations.begin(), generations.end()) != generations.end()) {
    return Invalid("two tables have the same generation");
  }
  return absl::OkStatus();
}

}  // namespace

std::string EncodeMap(const ClusterMap& map) {
  return EncodeMapAround(map, *map.tables, *map.notes);
}

std::string EncodeMapWithoutTables(const ClusterMap& map) { return EncodeMapAround(map, {}, {}); }

std::string EncodeTables(std::span<const TableInfo> tables) {
  std::string text = "[";
  for (const TableInfo& table : tables) {
    SeparateJsonItem(text);
    text += storage::TableToJson(table);
  }
  return text + "]";
}

absl::StatusOr<MapPtr> DecodeMap(std::string_view text) {
  absl::StatusOr<MapPtr> map = ParseJsonWith(MapFromJson, text);
  if (map.ok() || absl::IsFailedPrecondition(map.status())) return map;
  return Annotate(map.status(), "the cluster's map is not valid");
}

absl::StatusOr<std::vector<TableInfo>> DecodeTables(std::string_view text) {
  return ParseJsonWith(TablesFromJson, text);
}

absl::StatusOr<CatalogNotes> DecodeNotes(std::string_view text) {
  return ParseJsonWith(storage::NotesFromJson, text);
}

absl::Status ValidateMap(const ClusterMap& map) {
  const ClusterSettings& settings = map.settings;
  if (settings.shards < 1 || settings.shards > storage::kMaxShards) {
    return Invalid("shards is {}, but must be from 1 to {}", settings.shards, storage::kMaxShards);
  }
  if (map.shards.size() != settings.shards) {
    return Invalid("it has {}, but its settings say {}", Counted(map.shards.size(), "shard"),
                   settings.shards);
  }
  if (settings.min_copies < 1 || settings.min_copies > settings.replicas) {
    return Invalid("min_copies is {} and replicas is {}", settings.min_copies, settings.replicas);
  }
  for (const auto& [name, node] : map.nodes) HOTROW_RETURN_IF_ERROR(ValidateMapNode(name, node));
  for (size_t index = 0; index < map.shards.size(); ++index) {
    const ShardRecord& shard = map.shards[index];
    if (shard.primary_since > shard.epoch) {
      return Invalid("shard {} has a primary from after its epoch", index);
    }
    std::vector<std::string_view> members;
    members.reserve(shard.members.size());
    for (const Member& member : shard.members) members.push_back(member.node);
    HOTROW_RETURN_IF_ERROR(ValidateShardNodes(map, index, "members", std::move(members)));
    HOTROW_RETURN_IF_ERROR(
        ValidateShardNodes(map, index, "target", {shard.target.begin(), shard.target.end()}));
  }
  return ValidateMapTables(map);
}

}  // namespace hotrow::cluster
