#include <cmath>

#include "tests/client/test_store.h"

namespace hotrow::test {
namespace {

class Ttl : public OnEitherStore {};
HOTROW_ON_EITHER_STORE(Ttl);

TEST_P(Ttl, IsSetChangedAndRemovedAndOutlivesARestart) {
  ASSERT_OK(store_.CreateTable("t", {.dim = 2, .optimizer = Optimizer::kSgd, .ttl = 3600}));
  EXPECT_EQ(Must(store_.AlterTable("t", {.lr = 0.5})).spec.ttl, 3600);
  EXPECT_EQ(Must(store_.AlterTable("t", {.ttl = 90.5})).spec.lr, 0.5);
  for (const double bad : {-1.0, 1e9, double{NAN}}) {
    constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;
    EXPECT_TRUE(Fails(store_.AlterTable("t", {.ttl = bad}), kInvalid, "ttl is"));
    EXPECT_TRUE(Fails(store_.CreateTable("u", {.dim = 2, .ttl = bad}), kInvalid, "ttl is"));
  }
  Reopen();
  EXPECT_TRUE(Fails(store_.CreateTable("t", {.dim = 2, .optimizer = Optimizer::kSgd, .lr = 0.5}),
                    absl::StatusCode::kAlreadyExists, "ttl 90.5, not 0"));
  EXPECT_EQ(Must(store_.AlterTable("t", {.ttl = 0})).spec.ttl, 0);
}

}  // namespace
}  // namespace hotrow::test
