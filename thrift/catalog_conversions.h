#ifndef HOTROW_THRIFT_CATALOG_CONVERSIONS_H_
#define HOTROW_THRIFT_CATALOG_CONVERSIONS_H_

#include <span>
#include <vector>

#include "common/catalog.h"
#include "thrift/conversions.h"

// As thrift/conversions.h, for stages, models and unfinished jobs.
namespace hotrow::wire {

std::vector<Table> ToWire(std::span<const TableInfo> tables);
absl::StatusOr<std::vector<TableInfo>> FromWire(const std::vector<Table>& tables);

Model ToWire(const ModelRecord& model);
ModelRecord FromWire(const Model& model);

UnfinishedJob ToWire(const hotrow::UnfinishedJob& job);
absl::StatusOr<hotrow::UnfinishedJob> FromWire(const UnfinishedJob& job);

CatalogChange ToWire(const hotrow::CatalogChange& change);
absl::StatusOr<hotrow::CatalogChange> FromWire(const CatalogChange& change);

}  // namespace hotrow::wire

#endif  // HOTROW_THRIFT_CATALOG_CONVERSIONS_H_
