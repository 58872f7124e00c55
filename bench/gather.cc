#include "bench/gather.h"

#include <algorithm>

#include "bench/workload.h"
#include "common/prefetch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "bench/gather.cc"
#include <hwy/foreach_target.h>  // Must precede highway.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace hotrow::bench::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

constexpr size_t kBlockKeys = 512;
constexpr size_t kLineFloats = 16;

HWY_INLINE void ReadIndex(std::span<const uint32_t> index, std::span<const Key> keys,
                          size_t* rows) {
  const uint32_t* words[kBlockKeys];
  for (size_t i = 0; i < keys.size(); ++i) words[i] = &index[(keys[i] >> 32) * index.size() >> 32];
  for (size_t i = 0; i < keys.size(); ++i) PrefetchLine(words[i]);
  for (size_t i = 0; i < keys.size(); ++i) rows[i] += *words[i];
}

template <size_t kWidth>
void GatherWidth(const float* stored, std::span<const Key> keys, float* out, Detour detour) {
  const hn::CappedTag<float, kLineFloats> d;
  size_t rows[kBlockKeys];
  Key read = 0;
  for (size_t first = 0; first < keys.size(); first += kBlockKeys) {
    const auto block = keys.subspan(first, std::min(kBlockKeys, keys.size() - first));
    for (size_t i = 0; i < block.size(); ++i) rows[i] = RowOfKey(block[i]);
    if (!detour.index.empty()) ReadIndex(detour.index, block, rows);
    const auto prefetch = [&](size_t i) HWY_ATTR {
      if (!detour.keys.empty()) PrefetchLine(&detour.keys[2 * rows[i]]);
      for (size_t at = 0; at < kWidth; at += kLineFloats) {
        PrefetchLine(stored + rows[i] * kWidth + at);
      }
    };
    PrefetchInBursts(block.size(), prefetch, [&](size_t i) HWY_ATTR {
      if (!detour.keys.empty()) read |= detour.keys[2 * rows[i]];
      const float* const from = stored + rows[i] * kWidth;
      float* const to = out + (first + i) * kWidth;
      for (size_t at = 0; at < kWidth; at += hn::Lanes(d)) {
        hn::StoreU(hn::LoadU(d, from + at), d, to + at);
      }
    });
  }
  if (read != 0) throw std::runtime_error("the detour is not all zeros");
}

void GatherRowsImpl(const float* stored, uint32_t dim, std::span<const Key> keys, float* out,
                    const Detour& detour) {
  switch (dim) {
    case 16:
      return GatherWidth<16>(stored, keys, out, detour);
    case 64:
      return GatherWidth<64>(stored, keys, out, detour);
    case 128:
      return GatherWidth<128>(stored, keys, out, detour);
    default:
      throw std::runtime_error("there is no gather for this dim");
  }
}

}  // namespace hotrow::bench::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace hotrow::bench {

HWY_EXPORT(GatherRowsImpl);

void GatherRows(const float* stored, uint32_t dim, std::span<const Key> keys, std::span<float> out,
                const Detour& detour) {
  HWY_DYNAMIC_DISPATCH(GatherRowsImpl)(stored, dim, keys, out.data(), detour);
}

}  // namespace hotrow::bench
#endif
