#include "server/service/methods.h"

#include <algorithm>
#include <array>

namespace hotrow::service {
namespace {

constexpr auto kMethods = std::to_array<Method>({
    {"readRows", Role::kRead, "a lookup", Work::kLookup, &Gates::read_frames},
    {"writeRows", Role::kWrite, "writing rows", Work::kWrite},
    {"peerCall", Role::kAdmin, "acting as a node", {}, &Gates::peer_frames},
    {"pollChanges", Role::kRead, "following changes", {}, &Gates::poll_frames},
    {"signIn", Role::kNone, "signing in"},

    {"hello", Role::kRead, "connecting"},
    {"getRoutes", Role::kRead, "finding nodes"},
    {"getStatus", Role::kRead, "the status"},
    {"getTable", Role::kRead, "opening a table"},
    {"listTables", Role::kRead, "listing tables"},
    {"scanRows", Role::kRead, "a scan", Work::kScan},
    {"countRows", Role::kRead, "counting rows", Work::kScan},
    {"countShards", Role::kRead, "counting rows", Work::kScan},
    {"surveyLeases", Role::kRead, "listing leases"},
    {"listModels", Role::kRead, "listing models"},
    {"listUnfinishedJobs", Role::kRead, "listing jobs"},
    {"surveySite", Role::kRead, "finding checkpoints"},
    {"listCheckpoints", Role::kRead, "listing checkpoints"},
    {"readManifestPage", Role::kRead, "describing a checkpoint"},

    {"createTable", Role::kWrite, "creating a table"},
    {"alterTable", Role::kWrite, "altering a table"},
    {"flushRows", Role::kWrite, "a flush"},
    {"changeLease", Role::kWrite, "taking or ending a lease"},
    {"extendLease", Role::kWrite, "renewing a lease", {}, &Gates::job_frames},
    {"askMeeting", Role::kWrite, "training", {}, &Gates::job_frames},
    {"changeCatalog", Role::kWrite, "changing tables or models"},
    {"changeCheckpoint", Role::kWrite, "saving or deleting a checkpoint"},
    {"savePiece", Role::kWrite, "saving a checkpoint", Work::kScan},
    {"comparePiece", Role::kRead, "comparing a checkpoint", Work::kScan},
    {"loadPiece", Role::kWrite, "restoring or verifying a checkpoint", Work::kScan},

    {"dropTable", Role::kAdmin, "dropping a table"},
    {"rebalance", Role::kAdmin, "moving shards"},
    {"setDraining", Role::kAdmin, "draining a node"},
    {"removeNode", Role::kAdmin, "removing a node"},
    {"verifyShard", Role::kAdmin, "comparing replicas", Work::kScan},
    {"recover", Role::kAdmin, "a recovery"},
    {"other", Role::kAdmin, "a call that this server does not know"},
});

}  // namespace

std::span<const Method> AllMethods() { return kMethods; }

const Method& MethodNamed(std::string_view name) {
  return *std::ranges::find(kMethods.begin(), kMethods.end() - 1, name, &Method::name);
}

}  // namespace hotrow::service
