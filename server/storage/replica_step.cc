#include "server/storage/replica_step.h"

#include "common/codec.h"

namespace hotrow::storage {
namespace {

// A write starts with its client's time of issue, which cannot be this.
constexpr uint64_t kStepsMark = ~uint64_t{0};

struct StepHeader {
  StepKind kind;
  Shard shard;
  Position base;
  Position position;
  uint64_t bytes;
};
static_assert(sizeof(StepHeader) == 48);

}  // namespace

bool HoldsSteps(std::string_view payload) { return payload.starts_with(BytesOf(kStepsMark)); }

void AppendSteps(std::span<const ReplicaStep> steps, std::string& payload) {
  payload += BytesOf(kStepsMark);
  for (const ReplicaStep& step : steps) {
    if (step.kind == StepKind::kCommit) continue;
    const std::string_view bytes = ViewOf(step.bytes);
    payload += BytesOf(StepHeader{step.kind, step.shard, step.base, step.position, bytes.size()});
    payload += bytes;
  }
}

absl::StatusOr<std::vector<ReplicaStep>> ParseSteps(std::string_view payload) {
  std::vector<ReplicaStep> steps;
  for (Decoder decoder(payload.substr(sizeof kStepsMark)); !decoder.done();) {
    StepHeader header{};
    std::span<const char> bytes;
    if (!decoder.Read(header) || !decoder.View(header.bytes, bytes)) {
      return absl::DataLossError("a record ends in the middle of a step");
    }
    steps.push_back({header.kind, header.shard, header.base, header.position,
                     Share({bytes.begin(), bytes.end()})});
  }
  return steps;
}

}  // namespace hotrow::storage
