#ifndef HOTROW_SERVER_CHECKPOINT_DEFAULT_PLACE_H_
#define HOTROW_SERVER_CHECKPOINT_DEFAULT_PLACE_H_

#include "server/engine/engine_options.h"

// Unless they have a directory of their own, checkpoints are reached as DIR/checkpoints. For a
// server that is a link to DIR.checkpoints, so that they outlive the emptying of its data
// directory. An embedded store stays one folder that its program can move or remove.

namespace hotrow::checkpoint {

// Links to DIR.checkpoints if that is there, and moves a server's checkpoints to it. They stay
// inside a data directory that is a mount point, or whose parent is not writable. With `create` it
// makes the directory if there is none. For one thread at a time.
void SettleDefaultPlace(const engine::EngineOptions& options, bool create);

}  // namespace hotrow::checkpoint

#endif  // HOTROW_SERVER_CHECKPOINT_DEFAULT_PLACE_H_
