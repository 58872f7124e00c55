#ifndef HOTROW_EXAMPLES_INFERENCE_WORKER_H_
#define HOTROW_EXAMPLES_INFERENCE_WORKER_H_

#include <string>

#include "hotrow/hotrow.h"

namespace inference {

// Answers generated requests, and reports each second. Unless `hot_keys` is empty, it starts warm
// from that file if there is one, and writes it at the end.
absl::Status Serve(const hotrow::Store& store, hotrow::Seconds duration,
                   const std::string& hot_keys);

}  // namespace inference

#endif  // HOTROW_EXAMPLES_INFERENCE_WORKER_H_
