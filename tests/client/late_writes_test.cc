// A write whose caller has given up may still be on its way, and must not undo a later one.

#include <thread>

#include "client/remote/request_ids.h"
#include "tests/server/engine_fixture.h"
#include "thrift/conversions.h"

namespace hotrow::test {
namespace {

class LateWrites : public ::testing::Test {
 protected:
  struct Request {
    RequestId id;
    std::vector<RequestId> given_up;
  };

  LateWrites() {
    store_.Open();
    AdoptNewId();
  }

  void AdoptNewId() {
    ids_.Discard(client_);
    ids_.Adopt(client_ = store_.engine->IssueClientId(), engine::kClientLifetime);
  }

  Request Begin() {
    Request request;
    request.id = Must(ids_.Begin(request.given_up, Soon())).value_or(RequestId());
    return request;
  }

  Request GiveUpOne() {
    Request request = Begin();
    ids_.Finish(request.id, /*in_doubt=*/true);
    return request;
  }

  absl::Status Deliver(const Request& request, float value) {
    const std::vector<float> rows(keys_.size() * CounterStore::kDim, value);
    const WritePart part = {&store_.table, WriteOp::kAssign, keys_, rows};
    return store_.engine->WriteOnce({request.id, request.given_up}, {&part, 1}, Soon());
  }

  void ExpectOvertaken(const Request& late) {
    const Request later = Begin();
    ASSERT_OK(Deliver(later, 2));
    ids_.Finish(later.id, /*in_doubt=*/false);
    store_.Open();
    Deliver(late, 1).IgnoreError();
    EXPECT_THAT(Must(store_.Read(keys_)), ::testing::Each(2));
  }

  const TempDir directory_;
  CounterStore store_{directory_.path()};
  internal::RequestIds ids_;
  ClientId client_;
  const std::vector<Key> keys_ = KeyRange(0, 50);
};

TEST_F(LateWrites, DoNotLandAfterALaterOne) { ExpectOvertaken(GiveUpOne()); }

TEST_F(LateWrites, NorWhileAnOlderWriteIsStillUnderWay) {
  const Request older = Begin();
  ExpectOvertaken(GiveUpOne());
  ASSERT_OK(Deliver(older, 3));
  EXPECT_THAT(Must(store_.Read(keys_)), ::testing::Each(3));
}

TEST_F(LateWrites, NorOnceTheClientHasANewId) {
  const Request late = GiveUpOne();
  GiveUpOne();
  AdoptNewId();
  ExpectOvertaken(late);
}

TEST_F(LateWrites, NorWhenBothAreCommittedTogether) {
  const std::jthread traffic([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) store_.Increment(KeyRange(1000, 500)).IgnoreError();
  });
  for (int round = 0; round < 200 && !HasFailure(); ++round) {
    const Request late = GiveUpOne();
    const Request later = Begin();
    std::thread other([&] { EXPECT_OK(Deliver(later, 2)); });
    std::thread([&] { Deliver(late, 1).IgnoreError(); }).join();
    other.join();
    ids_.Finish(later.id, /*in_doubt=*/false);
    EXPECT_THAT(Must(store_.Read(keys_)), ::testing::Each(2));
  }
}

TEST_F(LateWrites, TooManyToNameMakeNewWritesWaitForTheOlderOne) {
  const Request older = Begin();
  std::vector<RequestId> given_up;
  for (;;) {
    given_up.clear();
    const auto id = ids_.Begin(given_up, Deadline::After({}));
    if (!id.ok()) break;
    ASSERT_LE(given_up.size(), wire::kMostGivenUp);
    ids_.Finish(id->value_or(RequestId()), /*in_doubt=*/true);
  }
  ids_.Finish(older.id, /*in_doubt=*/false);
  EXPECT_TRUE(Begin().given_up.empty());
}

}  // namespace
}  // namespace hotrow::test
