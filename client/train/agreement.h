#ifndef HOTROW_CLIENT_TRAIN_AGREEMENT_H_
#define HOTROW_CLIENT_TRAIN_AGREEMENT_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/codec.h"
#include "hotrow/cache.h"
#include "hotrow/table_spec.h"

// Each collective call begins with every rank telling the others what it means to do, and whether
// its input is in order. All then reach the same verdict, before anything changes.

namespace hotrow::internal {

enum class TrainCall : uint8_t {
  kForward,
  kEvaluate,
  kRenorm,
  kBackward,
  kGradientNorms,
  kStep,
  kAllReduce,
  kJoin,
  kServe,
  kFlush,
  kCheckpoint,
  kSnapshot,
  kRestore,
  kResume,
  kRelease,
  kClose,
};

// Whether one rank may make the call alone. The others serve it, and then go on with their own.
constexpr bool MayBeAlone(TrainCall call) {
  return call == TrainCall::kEvaluate || call == TrainCall::kGradientNorms ||
         call == TrainCall::kSnapshot;
}

// As long as torch.distributed waits, so that one rank can save or validate by itself.
inline constexpr Seconds kWaitForRanks{600.0};

struct FeatureKind {
  uint32_t table = 0;
  Pooling pooling = Pooling::kNone;

  bool operator==(const FeatureKind&) const = default;
};

// What must be the same on all the ranks that have not joined.
struct Intent {
  TrainCall call = TrainCall::kJoin;
  std::vector<FeatureKind> features;
  uint64_t values = 0;      // Of an all-reduce, or the dense weights of a join.
  std::vector<double> lrs;  // By table, or one for all.
  double loss_scale = 0;    // 0: none.
  double norm_type = 0;
  double max_norm = 0;
  std::string checkpoint;

  bool operator==(const Intent&) const = default;
};

struct RankNote {
  Intent intent;
  absl::Status status;
  uint64_t batch = 0;  // The rank's own number for it, or 0.
  bool skip = false;
  bool suspends = false;
  std::optional<uint32_t> non_finite_table;  // Among the gradients that await a step.
};

void AppendNote(const RankNote& note, std::string& out);
bool ReadNote(Decoder& in, size_t tables, RankNote& note);

// The rank whose intent all are to carry out: the first whose call may be alone, or else the first
// that came only to serve one, or else the first that has not joined, or else rank 0.
absl::StatusOr<uint32_t> FindLeader(std::span<const RankNote> notes,
                                    std::span<const TableInfo> tables);

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_TRAIN_AGREEMENT_H_
