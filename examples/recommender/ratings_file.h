#ifndef HOTROW_EXAMPLES_RECOMMENDER_RATINGS_FILE_H_
#define HOTROW_EXAMPLES_RECOMMENDER_RATINGS_FILE_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "examples/recommender/ratings.h"

namespace recommender {

struct RatingsFile {
  std::vector<Rating> ratings;
  std::vector<size_t> skipped_lines;  // Titles, headers and comments.
};

// Reads a file of the forms in docs/demo.md. Every id is text and becomes its hotrow::TextKey, so
// "007" is not "7" and no id is too long. What could be read in two ways is an error.
// `encoding` is for a file without a byte-order mark.
absl::StatusOr<RatingsFile> ReadRatingsFile(const std::string& path,
                                            const std::string& encoding = "");

}  // namespace recommender

#endif  // HOTROW_EXAMPLES_RECOMMENDER_RATINGS_FILE_H_
