#ifndef HOTROW_BENCH_GPU_SHAPES_H_
#define HOTROW_BENCH_GPU_SHAPES_H_

#include <vector>

#include "bench/gpu/harness.h"

namespace hotrow::bench {

// Times lookups at many dims, dtypes, numbers of tables and lengths of bags.
std::vector<Figure> MeasureShapes(const Scale& scale);

}  // namespace hotrow::bench

#endif  // HOTROW_BENCH_GPU_SHAPES_H_
