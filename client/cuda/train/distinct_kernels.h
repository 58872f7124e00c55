// De-duplicates a batch, and lists the gradients that each distinct key gets.
//
// A position counts the keys of all the parts together. A number counts the distinct pairs of table
// and key, in order of first appearance. A term is one position's share of its key's gradient, and
// is known by its source, which counts the parts' result rows, or their keys where those have
// weights.

#ifndef HOTROW_CLIENT_CUDA_TRAIN_DISTINCT_KERNELS_H_
#define HOTROW_CLIENT_CUDA_TRAIN_DISTINCT_KERNELS_H_

#include <cuda_runtime_api.h>

#include <cstdint>

#include "client/cuda/train/parcel.h"
#include "client/cuda/train/primitives.h"

namespace hotrow::gpu::train {

// A key with at most kLightTerms terms is light, and one with more than kPieceTerms is hot. Those
// between are warm. The terms of a warm key are one piece, and those of a hot key several.
inline constexpr uint32_t kLightTerms = 4;
inline constexpr uint32_t kPieceTerms = 256;

// A table has at most one piece of each kind for so many of its terms. Its lists of them begin at
// its first position divided by the same.
inline constexpr uint32_t kTermsPerWarmPiece = kLightTerms + 1;
inline constexpr uint32_t kTermsPerHotPiece = kPieceTerms / 2;

inline constexpr uint32_t kTileItems = 512;       // The keys and offsets that a block loads.
inline constexpr uint32_t kSpanPositions = 1024;  // Those that a block numbers.

struct PartLayout {
  uint32_t first_position;
  uint32_t keys;
  uint32_t first_offset;
  uint32_t offsets;  // 0 without pooling.
  uint32_t first_source;
  uint32_t table;
  uint32_t table_begin;  // The positions of all the parts of its table.
  uint32_t table_end;
  uint32_t table_part;  // The first of them.
  uint16_t dim;
  bool weighted;
};

// A part as the user gave it, in memory that the GPU can read.
struct GivenPart {
  const void* keys;
  const void* offsets;
  const void* weights;
  PartLayout layout;
  bool int32_keys;
  bool int32_offsets;
  bool are_lengths;
};

struct Tile {
  PartLayout part;
  uint32_t first_item;
};

// Of 32 positions.
struct alignas(8) Firsts {
  uint32_t bits;    // Those where a key first appears.
  uint32_t before;  // How many earlier ones of their span do.
};

// A key's terms, among the sorted ones.
struct alignas(8) Segment {
  uint32_t begin;
  uint32_t end;
};

struct alignas(16) Piece {
  uint32_t number;
  uint32_t begin;
  uint32_t end;
  uint32_t first_piece;  // Of a hot key, in its table's list.
};

struct alignas(8) PieceCounts {
  uint32_t hot;
  uint32_t warm;
};

// Atomic operations on one cache line take turns, so each table's counts have their own.
struct alignas(256) SpacedPieceCounts {
  PieceCounts counts;
};

struct Findings {
  uint32_t wrong_offsets;
  uint32_t empty_bags;
};

// A batch in device memory. It owns nothing.
struct BatchView {
  uint32_t part_count;
  uint32_t key_count;
  uint32_t offset_count;
  PartLayout* parts;
  uint64_t* keys;
  int64_t* offsets;
  float* weights;  // By position, but only those of weighted parts are set.
  uint32_t* bags;  // Likewise.
  uint32_t* numbers;
  uint64_t* distinct_keys;

  uint32_t* sorted_sources;  // A key's are side by side, in the order of their positions.
  Segment* segments;         // By number.
  Piece* hot_pieces;
  Piece* warm_pieces;
  SpacedPieceCounts* piece_counts;  // At each table's first part.
  uint32_t* arrivals;  // At each hot key's first piece, how many have been added. 0 between calls.
};

// What only de-duplication uses.
struct DistinctView {
  uint32_t tile_count;
  uint32_t span_count;  // They also cover the position after the last.
  Tile* tiles;
  uint64_t* tile_sums;  // Null, or by tile those of the lengths.
  uint32_t* set;        // For each table a hash set of positions, with two places for each.
  Firsts* firsts;
  uint32_t* firsts_before_span;
  uint32_t* spans_done;
  Findings* findings;
  uint32_t* first_positions;
  uint32_t* sources;  // By position.
  uint32_t* sorted_numbers;
  PrimitiveScratch scratch;

  // What the host learns, in pinned memory.
  Findings* reported_findings;
  uint32_t* part_ends;  // How many distinct keys there are up to the end of each part.
};

struct LoadArgs {
  BatchView batch;
  DistinctView distinct;
  BlockMap tiles;  // Each part is a job, and has at least one.
  Packed<GivenPart> parts;
  Parcel parcel;
};

cudaError_t PreloadDistinctKernels();

// Copies the parts, of which there is at least one. Lengths become offsets, which are wrong if they
// are.
cudaError_t LaunchLoad(const LoadArgs& args, cudaStream_t stream);

// Checks the offsets, and numbers the keys.
cudaError_t LaunchNumbering(const BatchView& batch, const DistinctView& distinct,
                            cudaStream_t stream);

// Sorts the terms, and lists the segments and pieces. No table has more than `most_distinct` keys.
cudaError_t LaunchListTerms(const BatchView& batch, const DistinctView& distinct,
                            uint32_t most_distinct, cudaStream_t stream);

}  // namespace hotrow::gpu::train

#endif  // HOTROW_CLIENT_CUDA_TRAIN_DISTINCT_KERNELS_H_
