#ifndef HOTROW_SERVER_STORAGE_SCRUBBER_H_
#define HOTROW_SERVER_STORAGE_SCRUBBER_H_

#include <rocksdb/file_system.h>

#include <memory>
#include <thread>

#include "common/stop_signal.h"
#include "server/storage/database.h"

namespace hotrow::storage {

// Reads a database's table files slowly, over and over, and tells it of one that fails a checksum.
// Nothing else reads a backup's rows, so its damage would show only when it is needed.
class Scrubber {
 public:
  // The database must outlive this.
  Scrubber(Database& database, std::shared_ptr<rocksdb::FileSystem> file_system)
      : database_(database), file_system_(std::move(file_system)), thread_([this] { Run(); }) {}
  ~Scrubber();
  Scrubber(const Scrubber&) = delete;
  Scrubber& operator=(const Scrubber&) = delete;

 private:
  void Run();

  Database& database_;
  const std::shared_ptr<rocksdb::FileSystem> file_system_;
  StopSignal stop_;
  std::thread thread_;
};

}  // namespace hotrow::storage

#endif  // HOTROW_SERVER_STORAGE_SCRUBBER_H_
