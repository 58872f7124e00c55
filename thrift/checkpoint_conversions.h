#ifndef HOTROW_THRIFT_CHECKPOINT_CONVERSIONS_H_
#define HOTROW_THRIFT_CHECKPOINT_CONVERSIONS_H_

#include "common/checkpoint_backend.h"
#include "thrift/conversions.h"

// As thrift/conversions.h, for checkpoints.
namespace hotrow::wire {

CheckpointPiece ToWire(const hotrow::CheckpointPiece& piece);
absl::StatusOr<hotrow::CheckpointPiece> FromWire(const CheckpointPiece& piece);

CheckpointSite ToWire(const hotrow::CheckpointSite& site);
absl::StatusOr<hotrow::CheckpointSite> FromWire(const CheckpointSite& site);

CheckpointChange ToWire(const hotrow::CheckpointChange& change);
hotrow::CheckpointChange FromWire(const CheckpointChange& change);

}  // namespace hotrow::wire

#endif  // HOTROW_THRIFT_CHECKPOINT_CONVERSIONS_H_
