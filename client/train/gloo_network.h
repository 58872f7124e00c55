#ifndef HOTROW_CLIENT_TRAIN_GLOO_NETWORK_H_
#define HOTROW_CLIENT_TRAIN_GLOO_NETWORK_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/deadline.h"

namespace hotrow::internal {

// Where a rank listens for the others.
struct RankNetwork {
  std::string ip;
  bool is_loopback = false;
  std::string host;      // For people.
  std::string identity;  // The same for all that share a loopback interface.
};

// Listening on this host's loopback interface.
RankNetwork LoopbackNetwork();

// The address that the launcher gave this job, which no other job that is running has.
std::string LauncherAddress();

// For ranks on several hosts. Takes the interface that GLOO_SOCKET_IFNAME names, or else the one
// that leads to `store_host`, or to MASTER_ADDR if the store is on loopback or in a directory, or
// else loopback. It sends nothing.
absl::StatusOr<RankNetwork> ChooseRankNetwork(std::string_view store_host, Deadline deadline);

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_TRAIN_GLOO_NETWORK_H_
