#ifndef HOTROW_THRIFT_TRAINING_CONVERSIONS_H_
#define HOTROW_THRIFT_TRAINING_CONVERSIONS_H_

#include <vector>

#include "common/training_backend.h"
#include "thrift/conversions.h"

// As thrift/conversions.h, for leases and meetings.
namespace hotrow::wire {

LeaseChange ToWire(const hotrow::LeaseChange& change);
// The result points into `tables`.
hotrow::LeaseChange FromWire(const LeaseChange& change, std::vector<TableInfo>& tables);

LeaseSurvey ToWire(const hotrow::LeaseSurvey& survey);
hotrow::LeaseSurvey FromWire(const LeaseSurvey& survey);

MeetingQuestion ToWire(const hotrow::MeetingQuestion& question);
// The result points into the argument.
hotrow::MeetingQuestion FromWire(const MeetingQuestion& question);

// These two leave out the payloads.
MeetingAnswer ToWire(const hotrow::MeetingAnswer& answer);
absl::StatusOr<hotrow::MeetingAnswer> FromWire(const MeetingAnswer& answer);

}  // namespace hotrow::wire

#endif  // HOTROW_THRIFT_TRAINING_CONVERSIONS_H_
