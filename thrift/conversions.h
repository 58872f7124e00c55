// Between the protocol's types and ours. Whatever comes from the wire is checked.

#ifndef HOTROW_THRIFT_CONVERSIONS_H_
#define HOTROW_THRIFT_CONVERSIONS_H_

#include <map>
#include <span>
#include <string>

#include "common/backend.h"
#include "common/status.h"
#include "wire/hotrow_types.h"

namespace hotrow::wire {

inline constexpr int32_t kProtocolVersion = 1;

inline constexpr size_t kMostGivenUp = 256;  // In one RequestId.

using Settings = std::map<std::string, std::string>;

// An Unavailable error from a server that is well, but has refused a call for want of room. The
// call is worth repeating, later and at the same server.
absl::Status Overloaded(const std::string& message);
bool IsOverloaded(const absl::Status& status);

Failure ToWire(const absl::Status& status);
absl::Status FromWire(const Failure& failure);

Settings ToWire(const TableSpec& spec);
absl::StatusOr<TableSpec> SpecFromWire(const Settings& settings);

Settings ToWire(const TableChange& change);
absl::StatusOr<TableChange> ChangeFromWire(const Settings& settings);

Table ToWire(const TableInfo& info);
absl::StatusOr<TableInfo> FromWire(const Table& table);

TableRef RefTo(const TableInfo& info);
TableInfo FromWire(const TableRef& table);  // Without a spec.

ClientId ToWire(const hotrow::ClientId& id);
hotrow::ClientId FromWire(const ClientId& id);

RequestId ToWire(const hotrow::RequestId& id);
hotrow::RequestId FromWire(const RequestId& id);

StoreStatus ToWire(const hotrow::StoreStatus& status);
absl::StatusOr<hotrow::StoreStatus> FromWire(const StoreStatus& status);

absl::StatusOr<Columns> ColumnsFromWire(int8_t columns);
absl::StatusOr<WriteOp> OpFromWire(int8_t op);

template <typename T>
void Pack(std::span<const T> values, std::string& bytes) {
  bytes.assign(reinterpret_cast<const char*>(values.data()), values.size_bytes());
}

// A view of a binary field. A std::string's bytes are aligned for keys and floats.
template <typename T>
absl::StatusOr<std::span<const T>> Unpack(const std::string& bytes, std::string_view what) {
  if (bytes.size() % sizeof(T) != 0) {
    return Invalid("malformed message: {} bytes of {} are not a multiple of {}", bytes.size(), what,
                   sizeof(T));
  }
  return std::span(reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T));
}

}  // namespace hotrow::wire

#endif  // HOTROW_THRIFT_CONVERSIONS_H_
