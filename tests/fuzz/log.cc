// An input is the payload of a log record, whose checksum is right.

#include "server/engine/engine.h"
#include "server/storage/log_record.h"
#include "server/storage/log_segment.h"
#include "server/storage/replica_step.h"
#include "tests/fuzz/targets.h"
#include "tests/support/files.h"
#include "tests/support/temp_dir.h"

namespace hotrow::fuzz {
namespace {

class LogTarget final : public Target {
 public:
  LogTarget() {
    const auto engine = Required(Open(directory_ / "original"));
    table_ = Required(engine->CreateTable("t", {.dim = 2, .ttl = 100}, Later()));
    Require(engine->Close(Later()));
  }

  std::vector<std::string> Seeds() override {
    const std::vector<Key> keys = {1, 2};
    const std::vector<float> rows = {1, 2, 3, 4};
    const std::vector<storage::WriteTime> times(2, StoppedClockMs() / 1000);
    const storage::ShardEntry entry = {.position = {storage::Epoch{1}, storage::Sequence{1}}};
    const RequestId id = {{StoppedClockMs(), 1}, 1, 1};
    std::vector<std::string> seeds(4);
    storage::AppendWrite({id, 0, {&entry, 1}, {{table_.generation, 2, keys, rows, times}}},
                         seeds[0]);
    HOTROW_CHECK(Replay(seeds[0]) == keys.size());  // Or no input would get past the log.
    storage::AppendWrite({id, 5, {&entry, 1}, {{table_.generation, 0, keys}}, {&id, 1}}, seeds[1]);
    const auto lease = std::make_shared<storage::LoggedLease>(storage::LoggedLease{
        7, LeaseEnd::kNone, {"job", "holder", std::chrono::seconds(1)}, {table_.generation}});
    storage::AppendWrite({.entries = {&entry, 1}, .lease = lease}, seeds[2]);
    const storage::ReplicaStep step = {.kind = storage::StepKind::kStage,
                                       .position = entry.position,
                                       .bytes = storage::Share(seeds[0])};
    AppendSteps(std::span(&step, 1), seeds[3]);
    return seeds;
  }

  bool Run(std::string_view input) override {
    const std::string aligned(input);
    const bool parses = storage::HoldsSteps(aligned) ? storage::ParseSteps(aligned).ok()
                                                     : storage::ParseWrites(aligned).ok();
    // Opening a store takes as long as parsing thousands of records.
    if (parses && storage::Checksum(aligned) % 16 == 0) Replay(aligned);
    return parses;
  }

 private:
  static Deadline Later() { return Deadline::After(std::chrono::minutes(1)); }

  static absl::StatusOr<std::unique_ptr<engine::LocalEngine>> Open(const std::string& path) {
    return engine::Engine::Open({.directory = path,
                                 .memory_bytes = kMiB,
                                 .shards = 1,
                                 .threads = 1,
                                 .direct_io = false,
                                 .io_uring = false,
                                 .wall_clock_ms = StoppedClockMs});
  }

  // Returns the number of rows that the store then has.
  size_t Replay(const std::string& payload) const {
    const std::filesystem::path copy = directory_ / "copy";
    std::filesystem::remove_all(copy);
    // Not std::filesystem::copy, which fails if libFuzzer's alarm interrupts it.
    const std::filesystem::path original = directory_ / "original";
    for (const auto& file : std::filesystem::recursive_directory_iterator(original)) {
      if (file.is_directory()) continue;
      const std::filesystem::path to = copy / file.path().lexically_relative(original);
      std::filesystem::create_directories(to.parent_path());
      test::WriteFile(to, test::ReadFile(file));
    }
    uint64_t newest = 0;
    for (const auto& file : std::filesystem::directory_iterator(copy / "log")) {
      newest =
          std::max(newest, storage::ParseSegmentName(file.path().filename().string()).value_or(0));
    }
    std::string record = std::string(storage::kRecordHeaderBytes, '\0') + payload;
    storage::SealRecord(newest, record);
    const std::filesystem::path segment = copy / "log" / storage::SegmentName(newest);
    test::WriteFile(segment, test::ReadFile(segment) + record);
    const auto engine = Open(copy);
    if (!engine.ok()) return 0;
    const absl::StatusOr<ScanPage> page = (*engine)->Scan(table_, Columns::kFullRow, 0, Later());
    (*engine)->Close(Later()).IgnoreError();
    return page.ok() ? page->keys.size() : 0;
  }

  const test::TempDir directory_;
  TableInfo table_;
};

}  // namespace

std::unique_ptr<Target> MakeLogTarget() { return std::make_unique<LogTarget>(); }

}  // namespace hotrow::fuzz
