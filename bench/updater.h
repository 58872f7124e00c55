#ifndef HOTROW_BENCH_UPDATER_H_
#define HOTROW_BENCH_UPDATER_H_

#include <string>
#include <string_view>
#include <vector>

#include "bench/serving.h"

namespace hotrow::bench {

// Batch n, from 0, gives version n + 1 to `batch_rows` distinct rows: the first kAlwaysUpdated,
// and others that are drawn as lookups' keys are. Batches are due at a fixed rate.
struct UpdatePlan {
  static constexpr size_t kAlwaysUpdated = 8;

  size_t table_rows = 0;
  size_t rows_per_s = 0;
  size_t batch_rows = 0;
  size_t batches = 0;
  // If not 0, this many batches alternate with a pause that is as long.
  size_t batches_per_slice = 0;

  Clock::duration interval() const;
  // Since the start.
  Clock::duration DueAfter(size_t batch) const;
};

// Another process, which writes to the table "t".
class Updater {
 public:
  // The first argument of this program, with which it is that process.
  static constexpr std::string_view kFlag = "--updater";
  static void Main(std::span<const std::string> arguments);

  // Returns shortly before the start.
  Updater(const std::string& target, const UpdatePlan& plan);

  Clock::time_point start() const { return start_; }

  // Waits for the end, and returns when each batch was acknowledged.
  std::vector<Clock::time_point> Finish();

 private:
  std::vector<Clock::time_point> PrintedTimes() const;

  test::Process process_;
  Clock::time_point start_;
};

}  // namespace hotrow::bench

#endif  // HOTROW_BENCH_UPDATER_H_
