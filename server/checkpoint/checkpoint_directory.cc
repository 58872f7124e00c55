#include "server/checkpoint/checkpoint_directory.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "common/codec.h"
#include "common/status.h"
#include "common/training_backend.h"

namespace hotrow::checkpoint {
namespace {

constexpr std::string_view kIdFile = ".hotrow-id";
constexpr std::string_view kOwnerFile = "MANIFEST.owner";
constexpr std::string_view kFolderSuffix = ".checkpoint";
constexpr std::string_view kDraftPrefix = ".hotrow-draft-";
constexpr std::string_view kTrashPrefix = ".hotrow-trash-";

// With the suffix even ".." is an ordinary name, and no other kind of folder can be deleted.
absl::StatusOr<std::string> FolderOf(std::string_view name) {
  HOTROW_RETURN_IF_ERROR(ValidateCheckpointName(name));
  return fmt::format("{}{}", name, kFolderSuffix);
}

std::string Numbered(std::string_view prefix, uint64_t number) {
  return fmt::format("{}{:016x}", prefix, number);
}

bool IsNumbered(std::string_view prefix, std::string_view entry) {
  return entry.starts_with(prefix) && entry.size() == prefix.size() + 16 &&
         std::ranges::all_of(entry.substr(prefix.size()), absl::ascii_isxdigit);
}

std::string ManifestFile(uint32_t page) {
  return page == 0 ? "MANIFEST" : fmt::format("MANIFEST.{}", page);
}

// The name is in it, so that a copy under another name is nobody's.
struct OwnerRecord {
  OwnerRecord() = default;
  OwnerRecord(std::string_view name, uint64_t store_id, CheckpointCaller caller)
      : store(storage::Checksum(fmt::format("{} {}", store_id, name))),
        maker(storage::Checksum(fmt::format("{} {}", store, static_cast<uint64_t>(caller)))) {}

  uint64_t store = 0;
  uint64_t maker = 0;
};

}  // namespace

absl::StatusOr<uint64_t> CheckpointDirectory::ReadId() const { return root_.ReadNumber(kIdFile); }

absl::StatusOr<storage::Directory> CheckpointDirectory::FindDraft(uint64_t draft) const {
  const std::string folder = Numbered(kDraftPrefix, draft);
  HOTROW_ASSIGN_OR_RETURN(const bool present, root_.Has(folder));
  if (present) return root_.Child(folder);
  return Error(absl::StatusCode::kFailedPrecondition,
               "the unfinished checkpoint is not in {}: either it stood still for {} s and was "
               "removed, or the nodes do not share that directory",
               Quote(path()), kDraftLifetime.count());
}

absl::StatusOr<storage::Directory> CheckpointDirectory::FindCheckpoint(
    std::string_view name) const {
  HOTROW_ASSIGN_OR_RETURN(const std::string folder, FolderOf(name));
  HOTROW_ASSIGN_OR_RETURN(const bool present, root_.Has(folder));
  if (present) return root_.Child(folder);
  return Error(
      absl::StatusCode::kNotFound,
      "there is no checkpoint {} in {}: `hotrow checkpoint list` shows those that there are",
      Quote(name), Quote(path()));
}

bool CheckpointDirectory::IsOwn(std::string_view name, uint64_t store_id,
                                CheckpointCaller caller) const {
  const absl::StatusOr<std::string> folder = FolderOf(name);
  if (!folder.ok()) return false;
  const std::string bytes = root_.Child(*folder).Read(kOwnerFile).value_or("");
  const OwnerRecord own(name, store_id, caller);
  OwnerRecord found;
  return Decoder(bytes).Read(found) && found.store == own.store &&
         (caller == CheckpointCaller::kAdmin || found.maker == own.maker);
}

absl::StatusOr<std::vector<std::string>> CheckpointDirectory::Entries() const {
  HOTROW_ASSIGN_OR_RETURN(const bool present, root_.Has("."));
  return present ? root_.List() : std::vector<std::string>();
}

absl::StatusOr<std::vector<std::string>> CheckpointDirectory::List(std::string_view after) const {
  constexpr size_t kMostNames = 4096;
  HOTROW_ASSIGN_OR_RETURN(std::vector<std::string> entries, Entries());
  std::vector<std::string> names;
  for (std::string& name : entries) {
    if (!name.ends_with(kFolderSuffix)) continue;
    name.resize(name.size() - kFolderSuffix.size());
    if (name > after && ValidateCheckpointName(name).ok()) names.push_back(std::move(name));
  }
  std::ranges::sort(names);
  names.resize(std::min(names.size(), kMostNames));
  return names;
}

absl::StatusOr<std::string> CheckpointDirectory::ReadManifestPage(std::string_view name,
                                                                  uint32_t page) const {
  HOTROW_ASSIGN_OR_RETURN(const storage::Directory folder, FindCheckpoint(name));
  const std::string file = ManifestFile(page);
  uint64_t bytes = 0;
  const bool has_size =
      folder.file_system()->GetFileSize(folder.PathOf(file), {}, &bytes, nullptr).ok();
  if (has_size && bytes > kManifestPageBytes + kKiB) {
    return Error(absl::StatusCode::kDataLoss, "{} is damaged: it has {} bytes, which is too many",
                 Quote(folder.PathOf(file)), bytes);
  }
  absl::StatusOr<std::string> read = folder.ReadChecked(file);
  if (read.ok()) return read;
  HOTROW_RETURN_IF_ERROR(FindCheckpoint(name).status());  // It may just have been deleted.
  if (folder.Has(file).value_or(true)) return read;
  return Error(absl::StatusCode::kDataLoss, "{} is missing", Quote(folder.PathOf(file)));
}

absl::Status CheckpointDirectory::Change(const CheckpointChange& change, uint64_t store_id,
                                         Deadline deadline) {
  const Deadline share = Deadline::After(deadline.remaining() / 2);  // Tidy does the rest.
  switch (change.kind) {
    case CheckpointChange::Kind::kBegin:
      return Begin(change);
    case CheckpointChange::Kind::kWritePage:
      return WritePage(change.draft, change.page, change.bytes);
    case CheckpointChange::Kind::kFinish:
      return Finish(change, store_id);
    case CheckpointChange::Kind::kDiscard:
      return Remove(Numbered(kDraftPrefix, change.draft), share);
    case CheckpointChange::Kind::kDelete: {
      HOTROW_ASSIGN_OR_RETURN(const std::string folder, FolderOf(change.name));
      if (!change.only_own || IsOwn(change.name, store_id, change.caller))
        return Remove(folder, share);
      if (!root_.Has(folder).value_or(true)) return absl::OkStatus();
      return Error(absl::StatusCode::kPermissionDenied,
                   "checkpoint {} was made by another store or token", Quote(change.name));
    }
  }
  return Invalid("there is no change to a checkpoint of kind {}", static_cast<int>(change.kind));
}

absl::Status CheckpointDirectory::CheckNameIsFree(std::string_view name) const {
  const absl::Status found = FindCheckpoint(name).status();
  if (!found.ok()) return absl::IsNotFound(found) ? absl::OkStatus() : found;
  return Error(absl::StatusCode::kAlreadyExists,
               "checkpoint {} exists already: use another name, or delete that one first",
               Quote(name));
}

absl::Status CheckpointDirectory::Begin(const CheckpointChange& change) {
  HOTROW_RETURN_IF_ERROR(CheckNameIsFree(change.name));
  const std::string draft = Numbered(kDraftPrefix, change.draft);
  HOTROW_RETURN_IF_ERROR(root_.Create());  // As a mere parent it would not be private.
  HOTROW_RETURN_IF_ERROR(root_.Child(draft).Create());
  const MutexLock lock(id_mutex_);
  HOTROW_ASSIGN_OR_RETURN(const uint64_t id, ReadId());
  if (id != 0) return absl::OkStatus();
  // A temporary file in the root could be another store's, or even that of this one's catalog.
  HOTROW_RETURN_IF_ERROR(root_.Child(draft).WriteNumber(kIdFile, RandomTicket()));
  HOTROW_RETURN_IF_ERROR(root_.Rename(fmt::format("{}/{}", draft, kIdFile), kIdFile));
  return root_.Sync();
}

absl::Status CheckpointDirectory::WritePage(uint64_t draft, uint32_t page,
                                            std::string_view bytes) const {
  if (bytes.size() > kManifestPageBytes) return Invalid("a page of a manifest is too long");
  HOTROW_ASSIGN_OR_RETURN(const storage::Directory folder, FindDraft(draft));
  // An attempt that was given up may still be writing its own temporary file.
  const std::string temporary = Numbered("page-", RandomTicket());
  HOTROW_RETURN_IF_ERROR(folder.ReplaceChecked(temporary, bytes));
  HOTROW_RETURN_IF_ERROR(folder.Rename(temporary, ManifestFile(page)));
  return folder.Sync();
}

// Its name is synced with the manifest's.
absl::Status CheckpointDirectory::WriteOwner(const CheckpointChange& change,
                                             uint64_t store_id) const {
  HOTROW_ASSIGN_OR_RETURN(const storage::Directory folder, FindDraft(change.draft));
  const OwnerRecord owner(change.name, store_id, change.caller);
  return storage::FromRocks(
      rocksdb::WriteStringToFile(folder.file_system().get(), BytesOf(owner),
                                 folder.PathOf(kOwnerFile), /*should_sync=*/true),
      "cannot write the checkpoint");
}

absl::Status CheckpointDirectory::Finish(const CheckpointChange& change, uint64_t store_id) const {
  HOTROW_ASSIGN_OR_RETURN(const std::string folder, FolderOf(change.name));
  absl::Status status = WriteOwner(change, store_id);
  if (status.ok()) status = WritePage(change.draft, 0, change.bytes);
  // A folder is never renamed over one that has files.
  if (status.ok()) status = root_.Rename(Numbered(kDraftPrefix, change.draft), folder);
  if (!status.ok() && ReadManifestPage(change.name, 0).value_or("?") != change.bytes) {
    HOTROW_RETURN_IF_ERROR(CheckNameIsFree(change.name));
    return {status.code(), status.message()};
  }
  return MarkOutcomeUnknown(root_.Sync());
}

// Files go only once the name has gone for good, or a loss of power could bring back a part.
absl::Status CheckpointDirectory::Remove(const std::string& entry, Deadline deadline) const {
  const std::string trash = Numbered(kTrashPrefix, RandomTicket());
  if (absl::Status renamed = root_.Rename(entry, trash); !renamed.ok()) {
    return root_.Has(entry).value_or(true) ? renamed : absl::OkStatus();
  }
  HOTROW_RETURN_IF_ERROR(root_.Sync());
  EmptyTrash(trash, deadline);
  return absl::OkStatus();
}

// Errors are left to the next Tidy, and mostly mean that another node was quicker.
void CheckpointDirectory::EmptyTrash(const std::string& entry, Deadline deadline) const {
  if (root_.Delete(entry).ok()) return;  // It was a link to a folder elsewhere, which stays.
  const storage::Directory folder = root_.Child(entry);
  for (const std::string& file : folder.List().value_or(std::vector<std::string>())) {
    if (deadline.expired()) return;
    folder.Delete(file).IgnoreError();
  }
  root_.file_system()->DeleteDir(folder.path(), {}, nullptr).PermitUncheckedError();
}

bool CheckpointDirectory::Tidy(uint64_t drafts_before_s, Deadline deadline) const {
  for (const std::string& entry : Entries().value_or(std::vector<std::string>())) {
    if (IsNumbered(kTrashPrefix, entry) && root_.Sync().ok()) EmptyTrash(entry, deadline);
    if (!IsNumbered(kDraftPrefix, entry)) continue;
    uint64_t changed_s = 0;
    const rocksdb::Status known =
        root_.file_system()->GetFileModificationTime(root_.PathOf(entry), {}, &changed_s, nullptr);
    if (known.ok() && changed_s < drafts_before_s) Remove(entry, deadline).IgnoreError();
  }
  return !deadline.expired();
}

}  // namespace hotrow::checkpoint
