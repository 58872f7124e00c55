#include "client/train/agreement.h"

#include <algorithm>
#include <bit>

#include "client/train/messages.h"
#include "common/counted.h"

namespace hotrow::internal {
namespace {

constexpr std::string_view kTrainCallNames[] = {
    "Forward",   "Evaluate", "Renorm",  "Backward", "GradientNorms", "Step",
    "AllReduce", "Join",     "Serve",   "Flush",    "Checkpoint",    "Snapshot",
    "Restore",   "Resume",   "Release", "Close"};
constexpr std::string_view kPoolingWords[] = {"no pooling", "sum pooling", "mean pooling"};
constexpr uint32_t kNoFaultyTable = UINT32_MAX;

std::string_view NameOf(TrainCall call) { return kTrainCallNames[static_cast<size_t>(call)]; }

// What `intent` has that `other` has not, as the rest of a sentence about its rank.
std::string Contrast(const Intent& intent, const Intent& other, std::span<const TableInfo> tables) {
  if (intent.call != other.call) return fmt::format("called {}", NameOf(intent.call));
  const auto [own, others] = std::ranges::mismatch(intent.features, other.features);
  if (own != intent.features.end() && others != other.features.end()) {
    return fmt::format("has table {} with {} as feature {}", Quote(tables[own->table].name),
                       kPoolingWords[static_cast<size_t>(own->pooling)],
                       own - intent.features.begin());
  }
  if (intent.features != other.features) {
    return fmt::format("has {}", Counted(intent.features.size(), "feature"));
  }
  if (intent.checkpoint != other.checkpoint) return "names checkpoint " + Quote(intent.checkpoint);
  if (intent.values != other.values) {
    return fmt::format("gave {} {}", NameOf(intent.call), Counted(intent.values, "value"));
  }
  if (intent.call == TrainCall::kRenorm) {
    return fmt::format("has max_norm {} and norm_type {}", intent.max_norm, intent.norm_type);
  }
  for (size_t i = 0; intent.call == TrainCall::kStep && i < tables.size(); ++i) {
    const double lr = intent.lrs[i % intent.lrs.size()];
    if (lr == other.lrs[i % other.lrs.size()]) continue;
    return fmt::format("has lr {} for table {}", lr, Quote(tables[i].name));
  }
  if (intent.loss_scale == 0) return "has no loss scale";
  return fmt::format("has a loss scale of {}", intent.loss_scale);
}

std::string_view CureFor(const Intent& a, const Intent& b) {
  if (a.call != b.call) {
    return "; all make the same calls in the same order, and one that has no more batches calls "
           "Join";
  }
  if (a.loss_scale != b.loss_scale) return "; all scale and clip their gradients alike";
  return a.features != b.features ? "; all give the same tables in the same order" : "";
}

}  // namespace

void AppendNote(const RankNote& note, std::string& out) {
  const Intent& intent = note.intent;
  std::vector<uint16_t> features;
  static_assert(kMaxTables * 4 <= UINT16_MAX);
  for (const FeatureKind& kind : intent.features) {
    features.push_back(kind.table * 4 + static_cast<uint32_t>(kind.pooling));
  }
  out += BytesOf(intent.call);
  AppendCounted(features, out);
  out += BytesOf(intent.values);
  AppendCounted(intent.lrs, out);
  for (const double number : {intent.loss_scale, intent.norm_type, intent.max_norm}) {
    out += BytesOf(std::bit_cast<uint64_t>(number));
  }
  AppendCounted(intent.checkpoint, out);
  AppendStatus(note.status, out);
  out += BytesOf(note.batch);
  out += static_cast<char>(note.skip);
  out += static_cast<char>(note.suspends);
  out += BytesOf(note.non_finite_table.value_or(kNoFaultyTable));
}

bool ReadNote(Decoder& in, size_t tables, RankNote& note) {
  Intent& intent = note.intent;
  std::vector<uint16_t> features;
  uint8_t skip = 0;
  uint8_t suspends = 0;
  uint32_t faulty = 0;
  if (!(in.Read(intent.call) && ReadCounted(in, features) && in.Read(intent.values) &&
        ReadCounted(in, intent.lrs) && in.Read(intent.loss_scale) && in.Read(intent.norm_type) &&
        in.Read(intent.max_norm) && ReadCounted(in, intent.checkpoint) &&
        ReadStatus(in, note.status) && in.Read(note.batch) && in.Read(skip) && in.Read(suspends) &&
        in.Read(faulty))) {
    return false;
  }
  for (const uint16_t feature : features) {
    if (feature / 4U >= tables || feature % 4 >= std::ssize(kPoolingWords)) return false;
    intent.features.push_back({feature / 4U, static_cast<Pooling>(feature % 4)});
  }
  note.skip = skip != 0;
  note.suspends = suspends != 0;
  if (faulty < tables) note.non_finite_table = faulty;
  const bool needs_lrs = intent.call == TrainCall::kStep && note.status.ok();
  return intent.call <= TrainCall::kClose &&
         (!needs_lrs || intent.lrs.size() == 1 || intent.lrs.size() == tables);
}

absl::StatusOr<uint32_t> FindLeader(std::span<const RankNote> notes,
                                    std::span<const TableInfo> tables) {
  for (size_t rank = 0; rank < notes.size(); ++rank) {
    HOTROW_RETURN_IF_ERROR(OfRank(rank, notes.size(), notes[rank].status));
  }
  const auto alone = std::ranges::find_if(
      notes, [](const RankNote& note) { return MayBeAlone(note.intent.call); });
  if (alone != notes.end()) return alone - notes.begin();
  const auto serves = std::ranges::find(notes, TrainCall::kServe,
                                        [](const RankNote& note) { return note.intent.call; });
  if (serves != notes.end()) return serves - notes.begin();
  const auto joined = [](const RankNote& note) { return note.intent.call == TrainCall::kJoin; };
  const uint32_t leader = (std::ranges::find_if_not(notes, joined) - notes.begin()) % notes.size();
  const Intent& intent = notes[leader].intent;
  for (size_t rank = leader + 1; rank < notes.size(); ++rank) {
    const Intent& other = notes[rank].intent;
    if (other == intent || joined(notes[rank]) != joined(notes[leader])) continue;
    return Invalid("the ranks disagree: rank {} {}, but rank {} {}{}", leader,
                   Contrast(intent, other, tables), rank, Contrast(other, intent, tables),
                   CureFor(intent, other));
  }
  return leader;
}

}  // namespace hotrow::internal
