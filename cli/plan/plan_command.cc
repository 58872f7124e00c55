#include <cerrno>
#include <cmath>
#include <filesystem>
#include <fstream>

#include "cli/commands.h"
#include "cli/plan/hit_rates.h"
#include "cli/plan/plan_flags.h"
#include "cli/plan/plan_report.h"
#include "cli/reports.h"
#include "common/counted.h"
#include "common/logging.h"
#include "common/status.h"
#include "hotrow/transfer.h"

namespace hotrow::cli {
namespace {

absl::StatusOr<Traffic> TrafficOf(PlanRequest& request) {
  Wishes& wishes = request.wishes;
  if (request.zipf) {
    return Traffic::Zipf(*request.zipf, static_cast<uint64_t>(wishes.TotalRows()), request.batch);
  }
  constexpr size_t kShortestTrace = 1000;
  HOTROW_ASSIGN_OR_RETURN(std::vector<Key> keys, ReadKeyFile(*request.trace, request.text_keys));
  if (keys.size() < kShortestTrace) {
    return Invalid("{} has {}, but a trace needs at least {}", Quote(*request.trace),
                   Counted(keys.size(), "key"), kShortestTrace);
  }
  const size_t count = keys.size();
  Traffic traffic = Traffic::Recorded(std::move(keys), request.batch);
  if (2 * traffic.distinct_keys() > count) {
    LogWarning(
        fmt::format("most keys of {} come only once. Either it is too short, or it was misread: a "
                    "line is one key, and a binary file is bare int64s",
                    Quote(*request.trace)));
  }
  if (wishes.tables[0].rows == 0) wishes.tables[0].rows = traffic.distinct_keys();
  if (static_cast<double>(traffic.distinct_keys()) <= wishes.TotalRows()) return traffic;
  return Invalid("{} has {} distinct keys, but the tables have room for only {}",
                 Quote(*request.trace), traffic.distinct_keys(), wishes.TotalRows());
}

absl::StatusOr<HitCurve> CurveOf(const Traffic& traffic, const Wishes& wishes) {
  const auto point_at = [&](double share) -> absl::StatusOr<CurvePoint> {
    if (share == 0) return CurvePoint();
    HOTROW_ASSIGN_OR_RETURN(const double rate,
                            traffic.HitRate(std::llround(share * wishes.TotalRows())));
    return CurvePoint{
        share, static_cast<uint64_t>(std::min(share * wishes.WholeCacheBytes(), 0x1p62)), rate};
  };
  HitCurve curve = {traffic.Description()};
  for (const double share :
       {1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 1.0}) {
    if (share < 1 && share * wishes.TotalRows() < Traffic::kFewestRows) continue;
    HOTROW_ASSIGN_OR_RETURN(curve.points.emplace_back(), point_at(share));
  }
  const auto same = std::ranges::find(curve.points, wishes.cached, &CurvePoint::share);
  HOTROW_ASSIGN_OR_RETURN(curve.planned,
                          same != curve.points.end() ? *same : point_at(wishes.cached));
  return curve;
}

absl::StatusOr<PlanReport> MakePlan(PlanRequest request) {
  PlanReport report = {.inference = request.inference};
  Wishes& wishes = request.wishes;
  if (wishes.tables.empty()) return report;
  std::optional<Traffic> traffic;
  if (request.zipf || request.trace) {
    HOTROW_ASSIGN_OR_RETURN(traffic, TrafficOf(request));
  }
  if (request.hit_rate) {
    HOTROW_ASSIGN_OR_RETURN(const uint64_t rows, traffic->RowsFor(*request.hit_rate));
    wishes.cached = static_cast<double>(rows) / wishes.TotalRows();
  }
  if (wishes.cached > 0) {
    wishes.cached =
        std::max(wishes.cached, std::min(1.0, Traffic::kFewestRows / wishes.TotalRows()));
  }
  HOTROW_ASSIGN_OR_RETURN(report.sizing, SizeHardware(wishes));
  for (const auto& [bits, dtype] : {std::pair(16U, Dtype::kFp16), {8U, Dtype::kInt8}}) {
    std::optional<Wishes> narrower = WithDtype(wishes, dtype);
    if (!narrower) continue;
    // Fewer copies, or what a serving GPU cannot hold, would say nothing about the dtype.
    narrower->replicas = report.sizing->replicas;
    narrower->gpu_bytes.reset();
    if (const auto sizing = SizeHardware(*narrower); sizing.ok())
      report.narrower.push_back({bits, *sizing});
  }
  if (traffic) {
    HOTROW_ASSIGN_OR_RETURN(report.curve, CurveOf(*traffic, wishes));
  }
  report.wishes = std::move(wishes);
  return report;
}

absl::Status WriteOutput(const std::string& path, const std::string& text) {
  if (std::ofstream(path) << text << std::flush) return absl::OkStatus();
  const std::string cause = ErrnoText(errno);
  return Error(absl::StatusCode::kFailedPrecondition, "cannot write {}: {}", Quote(path), cause);
}

absl::Status Plan(const Arguments& arguments) {
  absl::StatusOr<PlanRequest> request = ReadPlanRequest(arguments);
  if (!request.ok()) return AsUsageError(request.status());
  const std::optional<std::string> svg = arguments.Find("--svg");
  const std::optional<std::string> toml = arguments.Find("--toml");
  std::error_code error;
  const auto real = [&](const std::string& path) {
    return std::filesystem::weakly_canonical(std::filesystem::absolute(path, error), error);
  };
  if (svg && toml && real(*svg) == real(*toml))
    return AsUsageError(Invalid("--svg and --toml name the same file"));
  for (const std::optional<std::string>& path : {svg, toml}) {
    if (!path || arguments.Has("--force") || !std::filesystem::is_regular_file(*path, error))
      continue;
    return Error(absl::StatusCode::kAlreadyExists, "{} exists: --force replaces it", Quote(*path));
  }
  HOTROW_ASSIGN_OR_RETURN(const PlanReport report, MakePlan(*std::move(request)));
  if (svg) HOTROW_RETURN_IF_ERROR(WriteOutput(*svg, AsSvg(*report.curve)));
  if (toml) HOTROW_RETURN_IF_ERROR(WriteOutput(*toml, AsToml(*report.sizing)));
  return Print(Render(arguments, report));
}

}  // namespace

Command PlanCommand() {
  return {"plan", "Size GPUs, nodes and inference replicas, and predict hit rates",
          PlanParameters(), Plan};
}

}  // namespace hotrow::cli
