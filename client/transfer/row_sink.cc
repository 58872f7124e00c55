#include "client/transfer/row_sink.h"

#include <fcntl.h>
#include <fmt/compile.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <filesystem>

#include "client/draft_file.h"
#include "client/transfer/npy.h"
#include "client/transfer/readers.h"
#include "client/transfer/safetensors.h"
#include "common/private_mode.h"

namespace hotrow::transfer {
namespace {

using internal::DraftFile;

absl::Status RenameDurably(const std::string& from, const std::string& to) {
  if (std::rename(from.c_str(), to.c_str()) != 0) return FileError("write", to);
  return internal::SyncParentOf(to);
}

// Appends int64 keys to one draft and fp32 rows to another.
class TwoDraftSink : public RowSink {
 public:
  absl::Status Add(std::span<const Key> keys, std::span<const float> rows) final {
    HOTROW_RETURN_IF_ERROR(keys_->Append(keys.data(), keys.size_bytes()));
    return rows_->Append(rows.data(), rows.size_bytes());
  }

 protected:
  absl::Status CreateDrafts(const std::string& key_target, const std::string& row_target) {
    HOTROW_ASSIGN_OR_RETURN(rows_, DraftFile::Create(row_target));
    HOTROW_ASSIGN_OR_RETURN(keys_, DraftFile::Create(key_target));
    return absl::OkStatus();
  }

  std::unique_ptr<DraftFile> keys_;
  std::unique_ptr<DraftFile> rows_;
};

class HugeCtrSink final : public TwoDraftSink {
 public:
  HugeCtrSink(std::string path, uint32_t /*dim*/) {
    while (path.size() > 1 && path.ends_with('/')) path.pop_back();
    path_ = internal::FollowLinks(path);
  }

  ~HugeCtrSink() override {
    keys_.reset();
    rows_.reset();
    if (!draft_.empty()) RemoveDirectory(draft_);
  }

  absl::Status Open() {
    HOTROW_RETURN_IF_ERROR(CheckReplaceable());
    const std::string draft = internal::DraftNameFor(path_);
    struct stat old = {};
    const mode_t mode =
        stat(path_.c_str(), &old) == 0 ? old.st_mode & 0777 : PrivateDirectoryMode(draft);
    if (mkdir(draft.c_str(), mode) != 0) return FileError("write", path_);
    draft_ = draft;
    return CreateDrafts(fmt::format("{}/{}", draft_, kHugeCtrKeys),
                        fmt::format("{}/{}", draft_, kHugeCtrRows));
  }

  absl::Status Commit(uint64_t /*rows*/) override {
    HOTROW_RETURN_IF_ERROR(keys_->Commit());
    HOTROW_RETURN_IF_ERROR(rows_->Commit());
    HOTROW_RETURN_IF_ERROR(KeepPermissions());
    HOTROW_RETURN_IF_ERROR(CheckReplaceable());
    // An exchange leaves the old directory under the draft's name, to be removed as a draft is.
    if (std::rename(draft_.c_str(), path_.c_str()) == 0 ||
        ((errno == ENOTEMPTY || errno == EEXIST) &&
         renameat2(AT_FDCWD, draft_.c_str(), AT_FDCWD, path_.c_str(), RENAME_EXCHANGE) == 0)) {
      return internal::SyncParentOf(path_);
    }
    if (errno != EINVAL) return FileError("write", path_);
    return Error(
        absl::StatusCode::kFailedPrecondition,
        "the file system of {} cannot replace a directory in one step: export to a new one",
        Quote(path_));
  }

  std::string keys() const override { return Quote(fmt::format("{}/{}", path_, kHugeCtrKeys)); }

 private:
  static constexpr std::array kFiles = {kHugeCtrKeys, kHugeCtrRows, kHugeCtrSlots};

  static void RemoveDirectory(const std::string& path) {
    for (const std::string_view file : kFiles) unlink(fmt::format("{}/{}", path, file).c_str());
    rmdir(path.c_str());
  }

  // Whoever could read the old files can read the new ones.
  absl::Status KeepPermissions() const {
    for (const std::string_view file : {kHugeCtrKeys, kHugeCtrRows}) {
      struct stat old = {};
      if (stat(fmt::format("{}/{}", path_, file).c_str(), &old) == 0 &&
          chmod(fmt::format("{}/{}", draft_, file).c_str(), old.st_mode & 0777) != 0) {
        return FileError("write", path_);
      }
    }
    return absl::OkStatus();
  }

  absl::Status CheckReplaceable() const {
    const std::string own_name = std::filesystem::path(path_).filename();
    if (own_name.empty() || own_name == "." || own_name == "..") {
      return Invalid("cannot write {}: give the directory by its own name", Quote(path_));
    }
    std::error_code error;
    for (std::filesystem::directory_iterator entry(path_, error), end; !error && entry != end;
         entry.increment(error)) {
      const std::string name = entry->path().filename();
      if (std::ranges::count(kFiles, name) != 0) continue;
      return Invalid("an export would replace all of {}, which also holds {}: name a new directory",
                     Quote(path_), Quote(name));
    }
    if (!error || error == std::errc::no_such_file_or_directory) return absl::OkStatus();
    return Invalid("cannot write {}: {}", Quote(path_), error.message());
  }

  std::string path_;
  std::string draft_;
};

class NpySink final : public TwoDraftSink {
 public:
  NpySink(const std::string& path, uint32_t dim) : pair_(path), dim_(dim) {}

  absl::Status Open() {
    HOTROW_RETURN_IF_ERROR(CreateDrafts(pair_.keys, pair_.rows));
    HOTROW_RETURN_IF_ERROR(keys_->Append(KeyHeader(0)));
    return rows_->Append(RowHeader(0));
  }

  absl::Status Commit(uint64_t rows) override {
    HOTROW_RETURN_IF_ERROR(keys_->OverwriteStart(KeyHeader(rows)));
    HOTROW_RETURN_IF_ERROR(rows_->OverwriteStart(RowHeader(rows)));
    HOTROW_RETURN_IF_ERROR(keys_->Sync());
    HOTROW_RETURN_IF_ERROR(rows_->Sync());
    // Two exports to one path take turns, where the file system has locks.
    const std::string parent = std::filesystem::path(pair_.rows).parent_path() / ".";
    const UniqueFd lock(open(parent.c_str(), O_RDONLY | O_CLOEXEC));
    if (lock.valid()) flock(lock.get(), LOCK_EX);

    if (pair_.KeysAreLate()) HOTROW_RETURN_IF_ERROR(RenameDurably(pair_.next_keys, pair_.keys));
    HOTROW_RETURN_IF_ERROR(rows_->CommitAs(pair_.next_rows));
    HOTROW_RETURN_IF_ERROR(keys_->CommitAs(pair_.next_keys));
    HOTROW_RETURN_IF_ERROR(RenameDurably(pair_.next_rows, pair_.rows));
    return RenameDurably(pair_.next_keys, pair_.keys);
  }

  std::string keys() const override { return Quote(pair_.keys); }

 private:
  static std::string KeyHeader(uint64_t rows) { return NpyHeader("<i8", {{rows}}); }
  std::string RowHeader(uint64_t rows) const { return NpyHeader("<f4", {{rows, dim_}}); }

  const NpyPair pair_;
  const uint64_t dim_;
};

// The first tensor goes to the file as it comes, and the second is copied behind it. That is the
// keys, unless the rows might leave them unaligned, which PyTorch's loader refuses.
class SafetensorsSink final : public TwoDraftSink {
 public:
  SafetensorsSink(std::string path, uint32_t dim) : path_(std::move(path)), dim_(dim) {}

  absl::Status Open() {
    HOTROW_RETURN_IF_ERROR(CreateDrafts(path_, path_));
    return first().Append(SafetensorsHeader(0, dim_, keys_first()));
  }

  absl::Status Commit(uint64_t rows) override {
    HOTROW_RETURN_IF_ERROR(first().AppendAllOf(keys_first() ? *rows_ : *keys_));
    HOTROW_RETURN_IF_ERROR(first().OverwriteStart(SafetensorsHeader(rows, dim_, keys_first())));
    return first().Commit();
  }

  std::string keys() const override { return std::string(kKeysOfSafetensors); }

 private:
  bool keys_first() const { return dim_ % 2 != 0; }
  DraftFile& first() const { return keys_first() ? *keys_ : *rows_; }

  const std::string path_;
  const uint32_t dim_;
};

class CsvSink final : public RowSink {
 public:
  CsvSink(std::string path, uint32_t dim) : path_(std::move(path)), dim_(dim) {}

  absl::Status Open() {
    HOTROW_ASSIGN_OR_RETURN(file_, DraftFile::Create(path_));
    std::string header = "key";
    for (uint32_t i = 0; i < dim_; ++i) header += fmt::format(",v{}", i);
    return file_->Append(header + "\n");
  }

  absl::Status Add(std::span<const Key> keys, std::span<const float> rows) override {
    text_.clear();
    for (size_t i = 0; i < keys.size(); ++i) {
      fmt::format_to(fmt::appender(text_), FMT_COMPILE("{}"), static_cast<int64_t>(keys[i]));
      for (const float value : rows.subspan(i * dim_, dim_)) {
        fmt::format_to(fmt::appender(text_), FMT_COMPILE(",{}"), value);
      }
      text_.push_back('\n');
    }
    return file_->Append(text_.data(), text_.size());
  }

  absl::Status Commit(uint64_t /*rows*/) override { return file_->Commit(); }

  std::string keys() const override { return "the first column"; }

 private:
  const std::string path_;
  const uint32_t dim_;
  std::unique_ptr<DraftFile> file_;
  fmt::memory_buffer text_;
};

template <typename Sink>
absl::StatusOr<std::unique_ptr<RowSink>> OpenSinkOf(const std::string& path, uint32_t dim) {
  auto sink = std::make_unique<Sink>(path, dim);
  HOTROW_RETURN_IF_ERROR(sink->Open());
  return sink;
}

}  // namespace

absl::StatusOr<std::unique_ptr<RowSink>> OpenSink(const std::string& path, FileFormat format,
                                                  uint32_t dim) {
  if (format == FileFormat::kHugeCtr) return OpenSinkOf<HugeCtrSink>(path, dim);
  if (format == FileFormat::kNpy) return OpenSinkOf<NpySink>(path, dim);
  if (format == FileFormat::kSafetensors) return OpenSinkOf<SafetensorsSink>(path, dim);
  if (format == FileFormat::kCsv) return OpenSinkOf<CsvSink>(path, dim);
  return Invalid("{} can only be imported: export as hugectr, npy, safetensors or csv",
                 FileFormatName(format));
}

}  // namespace hotrow::transfer
