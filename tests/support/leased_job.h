#ifndef HOTROW_TESTS_SUPPORT_LEASED_JOB_H_
#define HOTROW_TESTS_SUPPORT_LEASED_JOB_H_

#include <future>
#include <string>
#include <vector>

#include "common/backend.h"
#include "hotrow/write_outcome.h"
#include "tests/support/status_matchers.h"

namespace hotrow::test {

inline Deadline InAMinute() { return Deadline::After(std::chrono::minutes(1)); }

// What a training job asks of a store, without the training.
struct LeasedJob {
  absl::Status Take(Backend& store, Deadline deadline = InAMinute()) {
    const absl::StatusOr<uint64_t> taken =
        store.TakeLease(tables, {name, "host:1", duration}, deadline);
    if (taken.ok()) token = *taken;
    return taken.status();
  }

  absl::Status Renew(Backend& store) const { return store.RenewLease(tables, token, InAMinute()); }
  absl::Status End(Backend& store) const { return store.EndLease(tables, token, InAMinute()); }

  // To the first table. Before Take, it is a write like anybody else's.
  absl::Status Write(Backend& store, const std::vector<Key>& keys, float value = 1) const {
    const std::vector<float> rows(keys.size() * FullRowFloats(tables[0].spec), value);
    const WritePart part = {tables.data(), WriteOp::kAssignFullRow, keys, rows, {}, token};
    return store.Write({&part, 1}, InAMinute());
  }

  std::string name;
  std::vector<TableInfo> tables;
  std::chrono::milliseconds duration = std::chrono::minutes(10);
  uint64_t token = 0;
};

// For EXPECT_TRUE: whether a lease refused it, with `text`, and nothing happened.
inline ::testing::AssertionResult Fenced(const absl::Status& status, const std::string& text) {
  if (OutcomeOf(status) == WriteOutcome::kUnknown) {
    return ::testing::AssertionFailure() << "the outcome is unknown: " << status;
  }
  return Fails(status, absl::StatusCode::kFailedPrecondition, text);
}

using Payloads = std::vector<std::string>;

// Meets on a thread of its own.
inline std::future<absl::StatusOr<Payloads>> Attend(Backend& store, Meeting meeting,
                                                    Deadline deadline = InAMinute()) {
  return std::async(std::launch::async, [&store, meeting = std::move(meeting), deadline] {
    return store.Meet(meeting, deadline);
  });
}

}  // namespace hotrow::test

#endif  // HOTROW_TESTS_SUPPORT_LEASED_JOB_H_
