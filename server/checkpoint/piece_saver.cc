#include "server/checkpoint/piece_saver.h"

#include <cstring>

#include "common/codec.h"
#include "common/give_way.h"
#include "common/key_hash.h"
#include "common/logging.h"
#include "common/status.h"
#include "server/checkpoint/piece_files.h"

namespace hotrow::checkpoint {
namespace {

// One pass over a piece, on top of some earlier files or none.
class SaveAttempt {
 public:
  SaveAttempt(const TableInfo& table, const CheckpointPiece& piece,
              const storage::Directory& earlier, const storage::Directory& draft)
      : table_(table),
        row_floats_(SavedFloats(piece, FullRowFloats(table.spec))),
        wanted_(piece),
        earlier_(earlier),
        draft_(draft),
        old_rows_(earlier, piece, row_floats_),
        writer_(draft, row_floats_) {}

  // Nothing if the earlier files are of no use. It starts no more pages after `wrap_up`.
  absl::StatusOr<std::optional<SavedPiece>> Run(Backend& store, Deadline wrap_up,
                                                Deadline deadline) {
    // A piece that was saved before has room to grow, so that its bounds stay.
    const uint64_t most_bytes = wanted_.rows == 0 ? kNewPieceBytes : 2 * kNewPieceBytes;
    NextOldRow();
    uint64_t last_hash = 0;
    for (uint64_t from = wanted_.first_hash;; from = last_hash + 1) {
      HOTROW_ASSIGN_OR_RETURN(const ScanPage page,
                              store.Scan(table_, Columns::kFullRow, from, deadline));
      last_hash = std::min(wanted_.last_hash, page.next_hash ? *page.next_hash - 1 : UINT64_MAX);
      HOTROW_RETURN_IF_ERROR(AddDifferences(page, last_hash));
      // Hashes are uniform, so the first page tells how much of the whole has changed.
      if (builds_on_files() && (damaged_ || writer_.entries() > rows_ / 2)) return std::nullopt;
      if (last_hash == wanted_.last_hash || LiveBytes() >= most_bytes || wrap_up.expired()) break;
      GiveWay();
    }
    return Finish(last_hash);
  }

 private:
  bool builds_on_files() const { return !wanted_.files.empty(); }
  size_t row_bytes() const { return row_floats_ * sizeof(float); }
  uint64_t LiveBytes() const { return rows_ * (sizeof(uint64_t) + row_bytes()); }

  void NextOldRow() {
    const absl::Status status = old_rows_.Next();
    if (status.ok()) return;
    damaged_ = true;
    if (!earlier_.Has(".").value_or(false)) return;
    LogWarning(fmt::format("a checkpoint cannot build on an earlier one: {}", Message(status)));
  }

  // Valid until the next call. A page has no times if the table's ttl has just been removed.
  const void* RowToSave(const ScanPage& page, size_t i) {
    if (wanted_.clock_ms == 0) return &page.rows[i * row_floats_];
    const size_t floats = row_floats_ - 1;
    timed_row_.clear();
    AppendArray(std::span(page.rows).subspan(i * floats, floats), timed_row_);
    timed_row_ += BytesOf(page.times.empty() ? uint32_t{0} : page.times[i]);
    return timed_row_.data();
  }

  absl::Status AddDifferences(const ScanPage& page, uint64_t last_hash) {
    for (size_t i = 0; i < page.keys.size(); ++i) {
      const uint64_t hash = HashKey(page.keys[i]);
      if (hash > last_hash) break;
      for (; !old_rows_.done() && old_rows_.hash() < hash; NextOldRow()) {
        HOTROW_RETURN_IF_ERROR(writer_.Add(old_rows_.hash(), nullptr));
      }
      const void* const row = RowToSave(page, i);
      const bool was_there = !old_rows_.done() && old_rows_.hash() == hash;
      if (!was_there || memcmp(row, old_rows_.row(), row_bytes()) != 0) {
        HOTROW_RETURN_IF_ERROR(writer_.Add(hash, row));
      }
      if (was_there) NextOldRow();
      ++rows_;
    }
    for (; !old_rows_.done() && old_rows_.hash() <= last_hash; NextOldRow()) {
      HOTROW_RETURN_IF_ERROR(writer_.Add(old_rows_.hash(), nullptr));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::optional<SavedPiece>> Finish(uint64_t last_hash) {
    SavedPiece saved = {{wanted_.first_hash, last_hash, rows_, wanted_.files}};
    uint64_t stored_bytes = writer_.bytes();
    for (const PieceFile& file : wanted_.files) stored_bytes += file.bytes;
    // This bounds both the disk that a checkpoint takes and the time of its restore.
    if (builds_on_files() && stored_bytes > 2 * LiveBytes() + 4 * kKiB) return std::nullopt;
    for (const PieceFile& file : wanted_.files) {
      const std::string name = PieceFileName(file.id);
      const rocksdb::Status linked =
          draft_.file_system()->LinkFile(earlier_.PathOf(name), draft_.PathOf(name), {}, nullptr);
      // Another piece may share the file. Or the file system has no hard links.
      if (!linked.ok() && !draft_.Has(name).value_or(false)) return std::nullopt;
    }
    HOTROW_ASSIGN_OR_RETURN(const std::optional<PieceFile> written, writer_.Finish());
    if (written) {
      saved.piece.files.push_back(*written);
      saved.written_bytes = written->bytes;
    }
    if (!saved.piece.files.empty()) HOTROW_RETURN_IF_ERROR(draft_.Sync());
    writer_.Keep();
    return saved;
  }

  const TableInfo& table_;
  const uint32_t row_floats_;
  const CheckpointPiece wanted_;
  const storage::Directory& earlier_;
  const storage::Directory& draft_;
  PieceReader old_rows_;
  PieceWriter writer_;
  std::string timed_row_;
  bool damaged_ = false;
  uint64_t rows_ = 0;
};

}  // namespace

absl::StatusOr<SavedPiece> SaveRows(Backend& store, const TableInfo& table,
                                    const CheckpointPiece& piece, const storage::Directory* earlier,
                                    const storage::Directory& draft, Deadline deadline) {
  const Deadline wrap_up = Deadline::After(deadline.remaining() / 2);
  CheckpointPiece wanted = piece;
  if (earlier != nullptr && !wanted.files.empty()) {
    // The new file then stands for all the differences from the first.
    if (wanted.files.size() >= kMaxPieceFiles) wanted.files.resize(1);
    HOTROW_ASSIGN_OR_RETURN(
        std::optional<SavedPiece> saved,
        SaveAttempt(table, wanted, *earlier, draft).Run(store, wrap_up, deadline));
    if (saved) return *std::move(saved);
  }
  wanted.files.clear();
  HOTROW_ASSIGN_OR_RETURN(std::optional<SavedPiece> saved,
                          SaveAttempt(table, wanted, draft, draft).Run(store, wrap_up, deadline));
  HOTROW_CHECK(saved.has_value());
  return *std::move(saved);
}

}  // namespace hotrow::checkpoint
