#ifndef HOTROW_CLIENT_TRAIN_GLOO_PAIR_H_
#define HOTROW_CLIENT_TRAIN_GLOO_PAIR_H_

#include <gloo/transport/context.h>
#include <gloo/transport/device.h>
#include <gloo/transport/pair.h>

namespace hotrow::internal {

// Like context.createPair(peer), for a TCP device and a context of it. With Gloo's own pair, an
// exception on the device's thread aborts the process, as when the peer resets a connection that
// is being made. This one closes instead, and throws it to its next caller. That needs
// HOTROW_GUARD_GLOO_PAIRS, which the build defines for the versions of Gloo that allow it.
gloo::transport::Pair& CreateGuardedPair(gloo::transport::Device& device,
                                         gloo::transport::Context& context, int peer);

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_TRAIN_GLOO_PAIR_H_
