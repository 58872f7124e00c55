#ifndef HOTROW_EXAMPLES_INFERENCE_MODEL_H_
#define HOTROW_EXAMPLES_INFERENCE_MODEL_H_

#include <cstdint>
#include <random>
#include <vector>

#include "hotrow/hotrow.h"

namespace inference {

// An item's score is its row times the sum of the user's row and the mean row of the user's tags.
inline constexpr uint32_t kDim = 32;
inline constexpr char kUsers[] = "example.users";
inline constexpr char kItems[] = "example.items";
inline constexpr char kTags[] = "example.tags";
inline constexpr hotrow::Key kKeysPerTable = 50000;

// Keys below `limit`, the low ones far more often.
std::vector<hotrow::Key> PopularKeys(size_t count, hotrow::Key limit, std::mt19937_64& random);

// Creates and fills the tables, and then replaces item rows many times a second.
absl::Status Publish(const hotrow::Store& store, hotrow::Seconds duration);

}  // namespace inference

#endif  // HOTROW_EXAMPLES_INFERENCE_MODEL_H_
