#ifndef HOTROW_SERVER_CLUSTER_SURVEY_H_
#define HOTROW_SERVER_CLUSTER_SURVEY_H_

#include <map>
#include <string>

#include "server/cluster/primary.h"

namespace hotrow::cluster {

struct NodeReport {
  Member member;
  SurveyReply reply;
};
// By name, of the nodes that answered.
using Reports = std::map<std::string, NodeReport, std::less<>>;

// These need the node's mutex, and release it for I/O.
absl::StatusOr<StoreStatus> StatusOfOwnStore(NodeState& node, bool count_rows);
absl::StatusOr<SurveyReply> AnswerSurvey(NodeState& node, Primary& primary, const Survey& survey);
// Asks all of the nodes in `map` at once.
Reports SurveyNodes(NodeState& node, Primary& primary, const ClusterMap& map, const Survey& survey);

}  // namespace hotrow::cluster

#endif  // HOTROW_SERVER_CLUSTER_SURVEY_H_
