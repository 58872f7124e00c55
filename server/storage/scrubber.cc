#include "server/storage/scrubber.h"

#include <rocksdb/env.h>
#include <rocksdb/sst_file_reader.h>

#include <chrono>
#include <vector>

#include "common/logging.h"
#include "common/status.h"
#include "hotrow/size.h"
#include "server/storage/directory.h"
#include "server/storage/rocksdb_options.h"

namespace hotrow::storage {
namespace {

constexpr uint64_t kScrubBytesPerSecond = 4 * kMiB;
constexpr auto kRestBetweenScrubs = std::chrono::seconds(20);

// Keeps reads to the scrubber's pace, and fails them once it is to stop.
class PacedFileSystem final : public rocksdb::FileSystemWrapper {
 public:
  PacedFileSystem(const std::shared_ptr<rocksdb::FileSystem>& target, StopSignal& stop)
      : FileSystemWrapper(target), stop_(stop) {}

  const char* Name() const override { return "hotrow.PacedFileSystem"; }

  rocksdb::IOStatus NewRandomAccessFile(const std::string& path,
                                        const rocksdb::FileOptions& options,
                                        std::unique_ptr<rocksdb::FSRandomAccessFile>* file,
                                        rocksdb::IODebugContext* debug) override {
    rocksdb::IOStatus status = target()->NewRandomAccessFile(path, options, file, debug);
    if (status.ok()) *file = std::make_unique<File>(std::move(*file), stop_);
    return status;
  }

 private:
  class File final : public rocksdb::FSRandomAccessFileOwnerWrapper {
   public:
    File(std::unique_ptr<rocksdb::FSRandomAccessFile> file, StopSignal& stop)
        : FSRandomAccessFileOwnerWrapper(std::move(file)), stop_(stop) {}

    rocksdb::IOStatus Read(uint64_t offset, size_t bytes, const rocksdb::IOOptions& options,
                           rocksdb::Slice* result, char* scratch,
                           rocksdb::IODebugContext* debug) const override {
      if (!stop_.Pause(std::chrono::microseconds(bytes * 1'000'000 / kScrubBytesPerSecond))) {
        return rocksdb::IOStatus::IOError("the store is closing");
      }
      return target()->Read(offset, bytes, options, result, scratch, debug);
    }

   private:
    StopSignal& stop_;
  };

  StopSignal& stop_;
};

rocksdb::Status VerifyTableFile(const rocksdb::Options& options, const std::string& path) {
  rocksdb::SstFileReader reader(options);
  rocksdb::ReadOptions reading;
  reading.readahead_size = 256 * kKiB;
  reading.fill_cache = false;
  const rocksdb::Status opened = reader.Open(path);
  return opened.ok() ? reader.VerifyChecksum(reading) : opened;
}

}  // namespace

Scrubber::~Scrubber() {
  stop_.Raise();
  thread_.join();
}

void Scrubber::Run() {
  const std::unique_ptr<rocksdb::Env> env =
      rocksdb::NewCompositeEnv(std::make_shared<PacedFileSystem>(file_system_, stop_));
  // With a block cache of its own, and where it can, past the page cache.
  rocksdb::Options options = MakeRocksDbOptions(MakeBlockCache(kMiB), kMiB, /*direct_io=*/false);
  options.use_direct_reads = database_.options().use_direct_io_for_flush_and_compaction;
  options.env = env.get();
  do {
    std::vector<rocksdb::LiveFileMetaData> files;
    database_.Inspect([&](rocksdb::DB& db) { db.GetLiveFilesMetaData(&files); });
    for (const rocksdb::LiveFileMetaData& file : files) {
      // Any other error is no news of the file: mostly a merge has deleted it.
      const absl::Status status =
          FromRocks(VerifyTableFile(options, file.db_path + file.name), "cannot check the rows");
      if (!stop_.Pause({})) return;
      if (!absl::IsDataLoss(status)) continue;
      LogWarning(Message(status));
      return database_.NoteCorruption(status);
    }
  } while (stop_.Pause(kRestBetweenScrubs));
}

}  // namespace hotrow::storage
