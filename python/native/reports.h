#ifndef HOTROW_PYTHON_NATIVE_REPORTS_H_
#define HOTROW_PYTHON_NATIVE_REPORTS_H_

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "hotrow/hotrow.h"
#include "python/native/calls.h"

// The library's results as Python's dicts, lists and numbers. Times become seconds.
namespace hotrow::python {

nb::object ToPython(std::string_view text);

nb::object ToPython(const TableInfo& table);
nb::object ToPython(const TableStatus& table);
nb::object ToPython(const StoreStatus& status);
nb::object ToPython(const LeaseInfo& lease);
nb::object ToPython(const CacheStats& stats);
nb::object ToPython(const TrainerStats& stats);

nb::object ToPython(const NodeStatus& node);
nb::object ToPython(const ReplicaStatus& replica);
nb::object ToPython(const ShardStatus& shard);
nb::object ToPython(const Finding& finding);
nb::object ToPython(const ClusterStatus& cluster);
nb::object ToPython(const ShardMove& move);
nb::object ToPython(const RebalanceResult& result);
nb::object ToPython(const ReplicaMismatch& mismatch);
nb::object ToPython(const VerifyResult& result);
nb::object ToPython(const ShardRecovery& shard);
nb::object ToPython(const Recovery& recovery);

nb::object ToPython(const CheckpointTable& table);
nb::object ToPython(const CheckpointInfo& checkpoint);
nb::object ToPython(const CheckpointProgress& progress);
nb::object ToPython(const TransferProgress& progress);
nb::object ToPython(const TransferResult& result);
nb::object ToPython(const ModelVersion& version);
nb::object ToPython(const ModelInfo& model);
nb::object ToPython(const ModelCacheStatus& status);

inline nb::object ToPython(Seconds time) { return nb::float_(time.count()); }

template <typename Number, typename = std::enable_if_t<std::is_arithmetic_v<Number>>>
nb::object ToPython(Number number) {
  return nb::cast(number);
}

template <typename T>
nb::object ToPython(const std::optional<T>& value) {
  return value ? ToPython(*value) : nb::none();
}

template <typename T>
nb::object ToPython(const std::vector<T>& values) {
  nb::list list;
  for (const T& value : values) list.append(ToPython(value));
  return list;
}

template <typename T>
nb::object ToPython(const std::map<std::string, T>& values) {
  nb::dict by_name;
  for (const auto& [name, value] : values) by_name[ToPython(name)] = ToPython(value);
  return by_name;
}

// One entry of a Record.
struct Field {
  Field(const char* name, nb::object value) : name(name), value(std::move(value)) {}
  template <typename T>
  Field(const char* name, const T& value) : name(name), value(ToPython(value)) {}

  const char* name;
  nb::object value;
};

nb::object Record(std::initializer_list<Field> fields);

}  // namespace hotrow::python

#endif  // HOTROW_PYTHON_NATIVE_REPORTS_H_
