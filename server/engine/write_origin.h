#ifndef HOTROW_SERVER_ENGINE_WRITE_ORIGIN_H_
#define HOTROW_SERVER_ENGINE_WRITE_ORIGIN_H_

#include <span>

#include "common/backend.h"

namespace hotrow::engine {

// Who sends a write, and what of theirs must never be applied after it.
struct WriteOrigin {
  RequestId id;
  // Requests that may still be on their way although their caller has given up, where `id` does not
  // say so: they are not below its oldest_unfinished, or went under an earlier client id.
  std::span<const RequestId> given_up;
};

}  // namespace hotrow::engine

#endif  // HOTROW_SERVER_ENGINE_WRITE_ORIGIN_H_
