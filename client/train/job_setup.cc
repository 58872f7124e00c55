#include "client/train/job_setup.h"

#include <unistd.h>

#include <algorithm>
#include <random>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "client/cache/choose_device.h"
#include "client/train/agreement.h"
#include "client/train/gloo_communicator.h"
#include "client/train/gloo_network.h"
#include "client/train/messages.h"
#include "common/cgroup.h"
#include "common/environment.h"
#include "common/logging.h"
#include "common/thread_pool.h"
#include "common/version.h"

namespace hotrow::internal {
namespace {

absl::StatusOr<std::optional<uint32_t>> NumberVariable(const char* name) {
  const std::string text = EnvironmentVariable(name);
  uint32_t number = 0;
  if (text.empty()) return std::nullopt;
  if (absl::SimpleAtoi(text, &number) && number <= INT32_MAX) return number;
  return Invalid("{} is {}, but must be a whole number", name, Quote(text));
}

absl::Status FindRank(const TrainerOptions& options, Rendezvous& place) {
  std::optional<uint32_t> rank = options.rank;
  std::optional<uint32_t> world_size = options.world_size;
  if (!world_size) {
    HOTROW_ASSIGN_OR_RETURN(world_size, NumberVariable("WORLD_SIZE"));
  }
  if (!rank && options.world_size != 1U) {
    HOTROW_ASSIGN_OR_RETURN(rank, NumberVariable("RANK"));
  }
  place.rank = rank.value_or(0);
  place.world_size = world_size.value_or(1);
  if (place.world_size < 1 || place.world_size > kMaxRanks) {
    return Invalid("the world size is {}, but must be from 1 to {}", place.world_size, kMaxRanks);
  }
  if (!rank && place.world_size > 1) {
    return Invalid("the world size is {}, but this process has no rank: set RANK",
                   place.world_size);
  }
  if (place.rank >= place.world_size) {
    return Invalid("the rank is {}, but must be below the world size (WORLD_SIZE), which is {}",
                   place.rank, place.world_size);
  }
  return absl::OkStatus();
}

absl::Status ValidateTrainerOptions(const TrainerOptions& options) {
  constexpr uint64_t kLeastCacheBytes = 64 * kKiB;
  constexpr Seconds kShortestLease{1};
  constexpr Seconds kLongestLease = std::chrono::hours(24);
  constexpr uint32_t kMostThreads = 1024;
  if (options.cache_bytes < kLeastCacheBytes) {
    return Invalid("the cache's size is {}, but must be at least {}",
                   FormatSize(options.cache_bytes), FormatSize(kLeastCacheBytes));
  }
  if (options.publish_interval && !(options.publish_interval->count() >= 0.001)) {
    return Invalid("publish_interval is {} s, but must be at least 0.001 s",
                   options.publish_interval->count());
  }
  if (!(options.lease_duration.count() >= kShortestLease.count()) ||
      options.lease_duration > kLongestLease) {
    return Invalid("lease_duration is {} s, but must be from {} to {} s",
                   options.lease_duration.count(), kShortestLease.count(), kLongestLease.count());
  }
  if (options.threads > kMostThreads) {
    return Invalid("threads is {}, but may be {} at most", options.threads, kMostThreads);
  }
  return absl::OkStatus();
}

absl::Status FindTables(const Session::Call& call, std::vector<std::string> names,
                        std::vector<TableInfo>& tables) {
  if (names.empty()) return Invalid("a trainer needs at least one table");
  std::ranges::sort(names);
  names.erase(std::unique(names.begin(), names.end()), names.end());
  for (const std::string& name : names) {
    HOTROW_RETURN_IF_ERROR(ValidateTableName(name));
    HOTROW_ASSIGN_OR_RETURN(tables.emplace_back(), call.backend().GetTable(name, call.deadline()));
    if (tables.back().spec.optimizer != Optimizer::kNone) continue;
    return Error(absl::StatusCode::kFailedPrecondition,
                 "table {} has no optimizer, so it cannot be trained: read it through a Cache",
                 Quote(name));
  }
  return absl::OkStatus();
}

// Opens a rank's device, and replaces it should the ranks settle on the CPU.
class DeviceOpener {
 public:
  DeviceOpener(const TrainerOptions& options, JobSetup& job) : options_(options), job_(job) {}

  absl::Status Open() {
    HOTROW_ASSIGN_OR_RETURN(const auto local_rank, NumberVariable("LOCAL_RANK"));
    HOTROW_ASSIGN_OR_RETURN(const auto local_ranks, NumberVariable("LOCAL_WORLD_SIZE"));
    local_ranks_ = std::max(local_ranks.value_or(1), 1U);
    const size_t cores = AvailableCores() / local_ranks_;
    device_.threads = options_.threads != 0 ? options_.threads : std::max<uint32_t>(cores, 1);
    for (const TableInfo& table : job_.tables) device_.tables.push_back(table.spec);
    const auto open_gpu = [&](int ordinal) -> absl::Status {
      HOTROW_ASSIGN_OR_RETURN(auto gpu, OpenCudaTrainDevice(ordinal, device_));
      HOTROW_ASSIGN_OR_RETURN(const uint64_t host_bytes, HostTierBytes());
      return Use(std::move(gpu), host_bytes);
    };
    const int ordinal = local_rank ? static_cast<int>(*local_rank) : -1;
    HOTROW_ASSIGN_OR_RETURN(DeviceChoice choice,
                            ChooseGpuOrCpu(options_.device, ordinal, open_gpu));
    job_.warning = std::move(choice.warning);
    return choice.on_gpu ? absl::OkStatus() : UseCpu();
  }

  // Rows go over either NCCL or Gloo, so if any rank is on the CPU, all must be.
  absl::Status AgreeOnOneKind(const Rendezvous& place) {
    constexpr std::string_view kCpu = "cpu", kGpu = "gpu", kEither = "either";
    std::string_view mine = options_.device == "auto" ? kEither : kGpu;
    if (job_.device->name() == "cpu") mine = kCpu;
    HOTROW_ASSIGN_OR_RETURN(const std::vector<std::string> kinds, place.meet(mine));
    const size_t on_cpu = std::ranges::find(kinds, kCpu) - kinds.begin();
    const size_t on_gpu = std::ranges::find(kinds, kGpu) - kinds.begin();
    if (on_cpu == kinds.size()) return absl::OkStatus();
    if (on_gpu != kinds.size()) {
      return Invalid(
          "the ranks disagree: rank {} has its rows on a GPU, but rank {} has its rows on the CPU",
          on_gpu, on_cpu);
    }
    if (mine == kCpu) return absl::OkStatus();
    job_.warning = fmt::format("the worker cache is on the CPU, since rank {}'s is", on_cpu);
    LogWarning(job_.warning);
    return UseCpu();
  }

 private:
  // The ranks that one launcher has started share its container.
  absl::Status CheckEachFits(std::string_view what, uint64_t bytes) const {
    return CheckBudgetFits(
        local_ranks_ == 1
            ? fmt::format("the {}'s size", what)
            : fmt::format("the size of this host's {} {}s together", local_ranks_, what),
        std::min(bytes, UINT64_MAX / local_ranks_) * local_ranks_);
  }

  absl::StatusOr<uint64_t> HostTierBytes() const {
    if (options_.host_cache_bytes) {
      HOTROW_RETURN_IF_ERROR(CheckEachFits("host cache", *options_.host_cache_bytes));
      return *options_.host_cache_bytes;
    }
    const uint64_t memory = std::min<uint64_t>(ReadCgroupLimits().memory_bytes,
                                               sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
    return 2 * std::min(options_.cache_bytes, memory / 8 / local_ranks_);
  }

  absl::Status UseCpu() {
    HOTROW_RETURN_IF_ERROR(CheckEachFits("cache", options_.cache_bytes));
    return Use(OpenCpuTrainDevice(device_), 0);
  }

  absl::Status Use(std::unique_ptr<TrainDevice> device, uint64_t host_bytes) {
    HOTROW_ASSIGN_OR_RETURN(job_.cache, device->NewRowCache({options_.cache_bytes, host_bytes}));
    job_.device = std::move(device);  // Last, as the old one must outlive its cache.
    return absl::OkStatus();
  }

  const TrainerOptions& options_;
  JobSetup& job_;
  TrainDeviceOptions device_;
  uint32_t local_ranks_ = 1;
};

// Finds out whether the ranks are on one host. Neither Gloo nor NCCL encrypts, so between hosts
// they would undo the store's TLS.
absl::Status AgreeOnNetwork(bool store_has_tls, bool insecure, Rendezvous& place) {
  constexpr std::string_view kRefuses = "private";
  const RankNetwork own = LoopbackNetwork();
  HOTROW_ASSIGN_OR_RETURN(
      const std::vector<std::string> texts,
      place.meet(fmt::format("{}\n{}\n{}", own.identity,
                             store_has_tls && !insecure ? kRefuses : "any", own.host)));
  std::vector<std::vector<std::string>> ranks;
  for (const std::string& text : texts) {
    ranks.push_back(absl::StrSplit(text, absl::MaxSplits('\n', 2)));
    if (ranks.back().size() != 3) return Garbled(ranks.size() - 1);
  }
  const auto elsewhere =
      std::ranges::find_if(ranks, [&](const auto& rank) { return rank[0] != ranks[0][0]; });
  place.on_one_host = elsewhere == ranks.end();
  if (place.on_one_host ||
      std::ranges::none_of(ranks, [&](const auto& rank) { return rank[1] == kRefuses; })) {
    return absl::OkStatus();
  }
  return Error(
      absl::StatusCode::kFailedPrecondition,
      "the store has TLS, but rank 0 on {} and rank {} on {} would send each other rows without "
      "it: if the network between them is private, give every rank the trainer's option insecure",
      Quote(ranks[0][2]), elsewhere - ranks.begin(), Quote((*elsewhere)[2]));
}

LeaseTerms TermsOfJob(const std::string& name, const TrainerOptions& options) {
  char host[256] = {};
  gethostname(host, sizeof host - 1);
  std::random_device random;
  return {.job = name.empty() ? fmt::format("job-{:08x}{:08x}", random(), random()) : name,
          .holder = fmt::format("{}, pid {}", host, getpid()),
          .duration = std::chrono::ceil<std::chrono::milliseconds>(options.lease_duration)};
}

// Each message has a rank's status, and then its settings as lines that say what it has.
absl::Status CompareRanks(std::span<const std::string> messages) {
  std::vector<std::vector<std::string>> lines;
  for (size_t rank = 0; rank < messages.size(); ++rank) {
    Decoder in(messages[rank]);
    absl::Status status;
    std::string text;
    if (!ReadStatus(in, status) || !ReadCounted(in, text)) return Garbled(rank);
    HOTROW_RETURN_IF_ERROR(OfRank(rank, messages.size(), status));
    if (rank > 0 && messages[rank] == messages[0]) continue;
    lines.push_back(absl::StrSplit(text, '\n'));
    if (rank == 0) continue;
    const auto [first, other] = std::ranges::mismatch(lines[0], lines[1]);
    if (first == lines[0].end() || other == lines[1].end()) return Garbled(rank);
    return Invalid("the ranks disagree: rank 0 has {}, but rank {} has {}", *first, rank, *other);
  }
  return absl::OkStatus();
}

std::string RankMessage(const absl::Status& status, const std::string& lines) {
  std::string message;
  AppendStatus(status, message);
  AppendCounted(lines, message);
  return message;
}

std::string Settings(const JobSetup& job, const TrainerOptions& options) {
  std::string lines =
      fmt::format("average_gradients {}\ncontinue_unfinished {}\nrestore {}\n",
                  options.average_gradients, options.continue_unfinished, Quote(options.restore));
  for (const TableInfo& table : job.tables) {
    const std::string name = Quote(table.name);
    lines += fmt::format("table {0}\ngeneration {1} of table {0}\nlr {2} for table {0}\n", name,
                         table.generation, table.spec.lr);
  }
  return RankMessage(absl::OkStatus(), lines + "no more tables");
}

}  // namespace

absl::StatusOr<JobSetup> SetUpJob(Session& session, const std::vector<std::string>& tables,
                                  const TrainerOptions& options) {
  HOTROW_ASSIGN_OR_RETURN(const Session::Call call, session.Begin(options.timeout));
  Rendezvous place = {.store_host = call.backend().ServerHost()};
  HOTROW_RETURN_IF_ERROR(FindRank(options, place));
  const std::string name = options.job.empty() ? EnvironmentVariable("HOTROW_JOB") : options.job;

  JobSetup job;
  absl::Status status = ValidateTrainerOptions(options);
  if (name.size() > kMaxJobNameBytes) {
    return Invalid("the job's name has {} bytes, but may have {} at most", name.size(),
                   kMaxJobNameBytes);
  }
  if (status.ok()) status = FindTables(call, tables, job.tables);
  DeviceOpener device(options, job);
  if (status.ok()) status = device.Open();
  if (status.ok()) job.lease = TermsOfJob(name, options);

  RankLinks links;
  Deadline deadline = call.deadline();
  if (place.world_size > 1) {
    const std::string meeting = name.empty() ? LauncherAddress() : name;
    place.meet = [&](std::string_view mine) {
      return call.backend().Meet({meeting, place.rank, place.world_size, std::string(mine)},
                                 deadline);
    };
    const Seconds timeout = options.timeout.value_or(session.timeout());
    if (status.ok() && !options.timeout)
      deadline = Deadline::After(OnClock(std::max(timeout, kWaitForRanks)));
    const absl::StatusOr<std::vector<std::string>> greetings =
        place.meet(RankMessage(status, fmt::format("hotrow {}", kVersion)));
    if (!greetings.ok()) return status.ok() ? greetings.status() : status;
    deadline = Deadline::After(OnClock(timeout));
    HOTROW_RETURN_IF_ERROR(CompareRanks(*greetings));
    HOTROW_RETURN_IF_ERROR(status);
    HOTROW_RETURN_IF_ERROR(AgreeOnNetwork(call.backend().UsesTls(), options.insecure, place));
    HOTROW_RETURN_IF_ERROR(device.AgreeOnOneKind(place));
    HOTROW_ASSIGN_OR_RETURN(links.device, job.device->Connect(place, deadline));
    HOTROW_ASSIGN_OR_RETURN(links.host, ConnectGloo(place, deadline));
  }
  HOTROW_RETURN_IF_ERROR(status);
  job.group =
      std::make_unique<RankGroup>(*job.device, place.rank, place.world_size, std::move(links));
  HOTROW_ASSIGN_OR_RETURN(const auto settings,
                          job.group->Exchange(std::vector(place.world_size, Settings(job, options)),
                                              {job.device->side_stream(), deadline}));
  HOTROW_RETURN_IF_ERROR(CompareRanks(settings));
  return job;
}

}  // namespace hotrow::internal
