#ifndef HOTROW_SERVER_CHECKPOINT_PIECE_SAVER_H_
#define HOTROW_SERVER_CHECKPOINT_PIECE_SAVER_H_

#include "common/backend.h"
#include "common/checkpoint_backend.h"
#include "server/storage/directory.h"

namespace hotrow::checkpoint {

// Saves the table's rows from the start of `piece`, as far as one step goes, into `draft`.
//
// It compares them with the piece's files in the folder `earlier`, unless that is null, and links
// to those and writes only the differences. So it needs no record of what has been written since,
// and never builds on a damaged file. If too much differs, it writes all the rows instead.
absl::StatusOr<SavedPiece> SaveRows(Backend& store, const TableInfo& table,
                                    const CheckpointPiece& piece, const storage::Directory* earlier,
                                    const storage::Directory& draft, Deadline deadline);

}  // namespace hotrow::checkpoint

#endif  // HOTROW_SERVER_CHECKPOINT_PIECE_SAVER_H_
