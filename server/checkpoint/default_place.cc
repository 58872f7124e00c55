#include "server/checkpoint/default_place.h"

#include <filesystem>

#include "common/logging.h"
#include "common/status.h"
#include "server/engine/store_directory.h"

namespace hotrow::checkpoint {

void SettleDefaultPlace(const engine::EngineOptions& options, bool create) {
  namespace fs = std::filesystem;
  const fs::path data = options.directory;
  const fs::path inside = data / engine::kCheckpointDirectory;
  const fs::path beside = fmt::format("{}.{}", options.directory, engine::kCheckpointDirectory);
  const fs::path link = ".." / beside.filename();
  // RocksDB's file systems know no links, so only the real one can have any.
  if (options.checkpoint_directory != inside ||
      options.file_system != rocksdb::FileSystem::Default()) {
    return;
  }
  try {
    if (fs::is_symlink(inside)) {
      // A data directory that was renamed or copied has a link of ours with its earlier name.
      const fs::path target = fs::read_symlink(inside);
      if (target.parent_path() != ".." || target.extension() != link.extension()) return;
      if (fs::exists(inside) && (target == link || !fs::is_directory(beside))) return;
      fs::remove(inside);
    }
    if (options.embedded && fs::exists(inside)) return;
    if (!options.embedded && create && !fs::exists(beside)) {
      // The checkpoint that is about to begin meets the same error.
      storage::Directory(options.file_system, inside).Create().IgnoreError();
    }
    if (fs::is_directory(inside)) {
      // Whoever the data directory has kept out so far stays out.
      const fs::perms withheld =
          ~fs::status(data).permissions() & (fs::perms::group_all | fs::perms::others_all);
      fs::permissions(inside, withheld, fs::perm_options::remove);
      fs::rename(inside, beside);
      // Or a loss of power could take the checkpoints that are made there.
      storage::Directory(options.file_system, data.parent_path()).Sync().IgnoreError();
    }
    if (std::error_code unseen; fs::is_directory(beside, unseen))
      fs::create_directory_symlink(link, inside);
  } catch (const fs::filesystem_error& error) {
    LogWarning(
        fmt::format("cannot keep checkpoints in {}: {}; those in {} go with the data directory, so "
                    "name another place with --checkpoint-dir",
                    Quote(beside.string()), error.code().message(), Quote(inside.string())));
  }
}

}  // namespace hotrow::checkpoint
