#ifndef HOTROW_CLI_PLAN_PLAN_REPORT_H_
#define HOTROW_CLI_PLAN_PLAN_REPORT_H_

#include <optional>
#include <string>
#include <vector>

#include "cli/plan/sizing.h"

namespace hotrow::cli {

struct CurvePoint {
  double share = 0;  // Of the rows.
  uint64_t bytes = 0;
  double hit_rate = 0;
};

struct HitCurve {
  std::string traffic;
  std::vector<CurvePoint> points;  // By rising size.
  CurvePoint planned;              // Without headroom.
};

struct PlanReport {
  struct Narrower {
    uint32_t bits = 0;
    Sizing sizing;
  };

  Wishes wishes;
  std::optional<Sizing> sizing;  // Unset without tables.
  std::vector<Narrower> narrower;
  std::optional<HitCurve> curve;
  std::optional<InferenceSizing> inference;
};

std::string AsText(const PlanReport& report);
std::string AsJson(const PlanReport& report);
// For `hotrow serve --config`.
std::string AsToml(const Sizing& sizing);
std::string AsSvg(const HitCurve& curve);

}  // namespace hotrow::cli

#endif  // HOTROW_CLI_PLAN_PLAN_REPORT_H_
