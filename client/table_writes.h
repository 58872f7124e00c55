#ifndef HOTROW_CLIENT_TABLE_WRITES_H_
#define HOTROW_CLIENT_TABLE_WRITES_H_

#include <optional>
#include <span>

#include "client/followed_table.h"
#include "client/session.h"
#include "common/backend.h"

namespace hotrow::internal {

// Carries out one call's write, of any size: checks all of it, sends it in requests that a store
// takes, and tells the session's caches. An error says what became of the write.
//
// `write.rows` are fp32, and are packed here. For kAssignFullRow they are only the values, and
// `state` is their optimizer state.
absl::Status WriteTable(Session& session, const WritePart& write, std::span<const float> state,
                        std::optional<Seconds> timeout);

// The same, to whichever table has taken the place of the write's.
absl::Status WriteTable(Session& session, FollowedTable& table, const WritePart& write,
                        std::span<const float> state, std::optional<Seconds> timeout);

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_TABLE_WRITES_H_
