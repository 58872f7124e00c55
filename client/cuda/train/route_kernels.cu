#include <algorithm>
#include <bit>

#include "client/cuda/train/quads.cuh"
#include "client/cuda/train/route_kernels.h"
#include "common/key_hash.h"

namespace hotrow::gpu::train {
namespace {

HOTROW_KERNEL OwnersKernel(const SortByOwnerArgs args) {
  const RouteView& route = args.route;
  const uint64_t number = ThreadInGrid();
  if (number >= route.count) return;
  Store(route.unsorted.keys + number, ShardOfHash(HashKey(Load(route.keys + number)), args.ranks));
  Store(route.unsorted.values + number, static_cast<uint32_t>(number));
}

// The sort is stable, so an owner's numbers rise, and its tables are in order.
HOTROW_KERNEL SharesKernel(const SortByOwnerArgs args) {
  const RouteView& route = args.route;
  const uint64_t thread = ThreadInGrid();
  if (thread < route.count) {
    Store(args.sorted_keys + thread, Load(route.keys + Load(route.sorted.values + thread)));
  }
  if (thread >= uint64_t{args.ranks} * args.tables) return;
  const uint64_t end = thread / args.tables << 32 | Load(args.table_ends + thread % args.tables);
  // The most keys that all come before that. LastAtMost never asks about 0.
  const uint32_t before = LastAtMost(route.count + 1, end, [&](uint32_t keys) {
    const uint64_t owner = Load(route.sorted.keys + keys - 1);
    return (owner << 32 | Load(route.sorted.values + keys - 1)) + 1;
  });
  Store(args.ends + thread, before);
}

HOTROW_KERNEL AddressesKernel(const AddressArgs args) {
  const uint64_t thread = ThreadInGrid();
  if (thread >= args.runs.threads) return;
  const AddressRun run = Load(JobOf(args.runs, thread));
  const uint64_t number = args.by_owner ? Load(args.route.sorted.values + thread) : thread;
  Store(args.route.addresses + number, run.packed + (thread - run.first_thread) * run.words);
}

}  // namespace

cudaError_t PreloadRouteKernels() { return Preload(OwnersKernel, SharesKernel, AddressesKernel); }

cudaError_t LaunchSortByOwner(const SortByOwnerArgs& args, cudaStream_t stream) {
  const RouteView& route = args.route;
  const auto bits = static_cast<int>(std::bit_width((args.ranks - 1) | 1));
  cudaError_t error = Launch(OwnersKernel, BlocksFor(route.count), stream, args);
  if (error == cudaSuccess) {
    error = SortPairs(route.unsorted, route.sorted, route.count, bits, route.scratch, stream);
  }
  if (error != cudaSuccess) return error;
  const uint64_t threads = std::max<uint64_t>(route.count, uint64_t{args.ranks} * args.tables);
  return Launch(SharesKernel, BlocksFor(threads), stream, args);
}

cudaError_t LaunchAddresses(const AddressArgs& args, cudaStream_t stream) {
  return Launch(AddressesKernel, BlocksFor(args.runs.threads), stream, args);
}

}  // namespace hotrow::gpu::train
