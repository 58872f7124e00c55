#ifndef HOTROW_CLIENT_CHECKPOINT_MANIFEST_H_
#define HOTROW_CLIENT_CHECKPOINT_MANIFEST_H_

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/checkpoint_backend.h"
#include "common/codec.h"
#include "hotrow/checkpoint.h"

namespace hotrow::internal {

// All that is known of a checkpoint without reading its rows.
struct Manifest {
  // As in a CheckpointPiece of a table with this spec.
  uint64_t ClockMsFor(const TableSpec& spec) const { return spec.ttl > 0 ? clock_ms : 0; }

  CheckpointInfo info;
  // For each of its tables. They are in order, and cover every hash.
  std::vector<std::vector<CheckpointPiece>> pieces;
  bool is_of_whole_store = false;  // Rather than of tables that were named.
  // When the servers began to read, in ms since 1970, if its tables with a ttl have write times.
  uint64_t clock_ms = 0;
  std::map<std::string, TableChange> declared;  // By table, for those that have been altered.
  std::vector<ModelRecord> models;              // They know their tables only by name.
};

// The manifest's pages. The bytes that they take are added to those of `manifest.info`.
std::vector<std::string> EncodeManifest(uint64_t draft, Manifest& manifest);

// Fails with DataLoss on anything that is not a valid manifest, and with FailedPrecondition on one
// from a newer release.
absl::StatusOr<Manifest> DecodeManifest(
    std::string_view name, absl::FunctionRef<absl::StatusOr<std::string>(uint32_t page)> read_page);

// For ranks to tell each other: `info` without the name and the problem.
void AppendSummary(const CheckpointInfo& info, std::string& out);
bool ReadSummary(Decoder& in, CheckpointInfo& info);

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_CHECKPOINT_MANIFEST_H_
