// Hit rate against cache size, on a logarithmic axis.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "cli/plan/plan_report.h"

namespace hotrow::cli {
namespace {

constexpr double kChartLeft = 64;
constexpr double kChartRight = 680;
constexpr double kChartTop = 64;
constexpr double kChartBottom = 364;

// No text comes from the user.
std::string ChartLabel(double x, double y, std::string_view anchor, std::string_view text,
                       std::string_view style = "") {
  return fmt::format("<text x=\"{:.1f}\" y=\"{:.1f}\" text-anchor=\"{}\"{}>{}</text>\n", x, y,
                     anchor, style, text);
}

std::string GridLine(double x1, double y1, double x2, double y2) {
  return fmt::format("<path d=\"M{:.1f} {:.1f}L{:.1f} {:.1f}\" stroke=\"#e4e7ec\"/>\n", x1, y1, x2,
                     y2);
}

}  // namespace

std::string AsSvg(const HitCurve& curve) {
  const CurvePoint& planned = curve.planned;
  const double least =
      std::min({curve.points.front().share, planned.share > 0 ? planned.share : 1, 0.1});
  const int decades = static_cast<int>(std::ceil(-std::log10(least) - 1e-9));
  const auto x_of = [&](double share) {
    return kChartRight + (kChartRight - kChartLeft) * std::log10(std::max(share, least)) / decades;
  };
  const auto y_of = [](double rate) { return kChartBottom - (kChartBottom - kChartTop) * rate; };

  std::string svg =
      R"(<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 728 440" width="728" height="440" )"
      R"(font-family="sans-serif" font-size="12" fill="#475467">)"
      "\n<title>Hit rate against cache size</title>"
      R"(<rect width="728" height="440" fill="#fff"/>)";
  svg += ChartLabel(kChartLeft, 26, "start", "Hit rate against cache size",
                    R"( font-size="16" fill="#101828")");
  svg += ChartLabel(kChartLeft, 44, "start", "Of a serving cache, with " + curve.traffic);
  for (int percent = 0; percent <= 100; percent += 20) {
    const double y = y_of(percent / 100.0);
    svg += GridLine(kChartLeft, y, kChartRight, y);
    svg += ChartLabel(kChartLeft - 8, y + 4, "end", fmt::format("{}%", percent));
  }
  const auto whole_bytes = static_cast<double>(curve.points.back().bytes);
  for (int decade = 0; decade <= decades; ++decade) {
    const double share = std::pow(10, -decade);
    const double x = kChartRight - (kChartRight - kChartLeft) * decade / decades;
    svg += GridLine(x, kChartTop, x, kChartBottom);
    svg += ChartLabel(x, kChartBottom + 18, "middle",
                      FormatSize(static_cast<uint64_t>(share * whole_bytes)));
    svg += ChartLabel(x, kChartBottom + 34, "middle", fmt::format("{:g}%", 100 * share));
  }
  svg += ChartLabel((kChartLeft + kChartRight) / 2, kChartBottom + 60, "middle",
                    "Cache size without headroom, and share of the rows");

  svg += R"(<polyline fill="none" stroke="#2563eb" stroke-width="2.5" points=")";
  for (const CurvePoint& point : curve.points) {
    svg += fmt::format("{:.1f},{:.1f} ", x_of(point.share), y_of(point.hit_rate));
  }
  const double x = x_of(planned.share);
  const double y = y_of(planned.hit_rate);
  svg +=
      fmt::format("\"/>\n<circle cx=\"{:.1f}\" cy=\"{:.1f}\" r=\"5\" fill=\"#b45309\"/>\n", x, y);
  // The curve rises, so there is room to its upper left and to its lower right.
  const bool on_left = x > (kChartLeft + kChartRight) / 2 || planned.hit_rate < 0.1;
  svg += ChartLabel(
      x + (on_left ? -9 : 9), y + (on_left ? -9 : 18), on_left ? "end" : "start",
      fmt::format("planned: {:.1f}% with {}", 100 * planned.hit_rate, FormatSize(planned.bytes)),
      R"( fill="#b45309")");
  return svg + "</svg>\n";
}

}  // namespace hotrow::cli
