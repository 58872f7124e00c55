#ifndef HOTROW_CLIENT_TRAIN_CPU_SUMS_H_
#define HOTROW_CLIENT_TRAIN_CPU_SUMS_H_

#include <cstddef>
#include <cstdint>
#include <span>

// The two weighted sums of a training step, in the widest vector instructions that this CPU has.
// Each makes a sum of `dim` floats for every range of terms between two neighbours of `bounds`, in
// the order that DeviceBatch lays down. `weights` is null, or has a factor for each term.

namespace hotrow::internal {

// Term i is the row rows[numbers[i]].
void AddBags(std::span<const uint32_t> bounds, float* const* rows, const uint32_t* numbers,
             const float* weights, size_t dim, float* sums);

// Term i is the row that begins at gradients[sources[i]], and ranges are added in pieces of
// kSumPiece.
void AddGradients(std::span<const uint32_t> bounds, const float* gradients,
                  std::span<const uint64_t> sources, const float* weights, size_t dim, float* sums);

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_TRAIN_CPU_SUMS_H_
