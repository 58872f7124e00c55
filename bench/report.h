#ifndef HOTROW_BENCH_REPORT_H_
#define HOTROW_BENCH_REPORT_H_

#include <optional>
#include <string>
#include <vector>

namespace hotrow::bench {

struct Comparison {
  std::string work;
  std::string peer;
  double hotrow_keys_per_s = 0;
  double peer_keys_per_s = 0;
  std::optional<double> target_ratio;  // Unset for a peer that only gives context.
  std::string note;

  double ratio() const { return hotrow_keys_per_s / peer_keys_per_s; }
};

// A figure that is not a rate beside a peer's, and should be no more than its bound.
struct Measurement {
  std::string what;
  double value = 0;
  std::optional<double> at_most;  // Unset for a figure that is only reported.
  std::string note;
};

struct Results {
  std::vector<Comparison> comparisons;
  std::vector<Measurement> measurements;
};

std::string AsTable(const Results& results);
// With a description of this machine.
std::string AsJson(const Results& results);

}  // namespace hotrow::bench

#endif  // HOTROW_BENCH_REPORT_H_
