// The map as JSON, for etcd, for other nodes and for each node's disk.

#ifndef HOTROW_SERVER_CLUSTER_MAP_JSON_H_
#define HOTROW_SERVER_CLUSTER_MAP_JSON_H_

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/cluster/cluster_map.h"

namespace hotrow::cluster {

std::string EncodeMap(const ClusterMap& map);

// Takes any text. Fails with FailedPrecondition on a map from a newer release, and with
// InvalidArgument on anything else that is not a valid map.
absl::StatusOr<MapPtr> DecodeMap(std::string_view text);

// Whether `map` keeps the rules of cluster_map.h. Every map from DecodeMap does.
absl::Status ValidateMap(const ClusterMap& map);

// For keeping the tables apart. What the first gives, DecodeMap reads as a map with no tables
// and no notes.
std::string EncodeMapWithoutTables(const ClusterMap& map);
std::string EncodeTables(std::span<const TableInfo> tables);
absl::StatusOr<std::vector<TableInfo>> DecodeTables(std::string_view text);
absl::StatusOr<CatalogNotes> DecodeNotes(std::string_view text);

}  // namespace hotrow::cluster

#endif  // HOTROW_SERVER_CLUSTER_MAP_JSON_H_
