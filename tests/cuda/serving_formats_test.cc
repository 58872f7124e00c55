// Lookups with results in 16 bits or with gaps, and with int32 keys and offsets.

#include <deque>

#include "tests/cuda/given_arrays.h"
#include "tests/cuda/served_tables.h"

namespace hotrow::test {
namespace {

using Floats = std::vector<float>;
using Int32s = std::vector<int32_t>;

class ServingFormatsTest : public ServedTest {
 protected:
  static std::vector<Form> Forms() { return EveryForm(!on_cpu()); }

  // A lookup of its own arrays, which are all where its results are.
  class Request {
   public:
    Request(const Table& table, const Int32s& keys, Pooling pooling, const Int32s& offsets,
            const Form& form)
        : table_(table),
          pooling_(pooling),
          keys_(keys, form.on_device),
          offsets_(pooling == Pooling::kNone ? Int32s() : offsets, form.on_device),
          expected_(Expected(keys, offsets)),
          rows_(Floats(expected_.size(), 7), table.dim(), form) {}

    TableLookup lookup() {
      return {table_.name(), keys_.span(), rows_.array(), {}, pooling_, offsets_.span()};
    }
    bool is_answered() const { return rows_.Holds(expected_); }

   private:
    Floats Expected(const Int32s& keys, const Int32s& offsets) const {
      Floats rows = Must(table_.Lookup(std::vector<Key>(keys.begin(), keys.end())));
      if (pooling_ == Pooling::kNone) return rows;
      return Pooled(rows, table_.dim(), {offsets.begin(), offsets.end()}, pooling_);
    }

    const Table& table_;
    const Pooling pooling_;
    Given<int32_t> keys_, offsets_;
    const Floats expected_;
    GivenRows rows_;
  };
};
HOTROW_TEST_ON(ServingFormatsTest, AllDevices());

// The long bags span chunks, and the misses come late in them, so that sums are carried and
// resumed.
TEST_P(ServingFormatsTest, EveryFormHasTheFp32ResultRoundedOnceWithMissesAndWithout) {
  const Table tables[] = {FilledTable("a", 8), FilledTable("b", 7, Dtype::kFp16),
                          FilledTable("c", 132, Dtype::kInt8)};
  const Cache cache = CacheOf({"a", "b", "c"});
  for (const Table& table : tables) MissesOf(cache, table, KeyRange(0, 20));
  const Int32s offsets = {0, 3, 3, 270, 271, 410};
  Int32s keys(410);
  for (size_t i = 0; i < keys.size(); ++i) keys[i] = i % 20;

  int32_t unseen = 0;
  for (const Form& form : Forms()) {
    SCOPED_TRACE(form.ToString());
    keys[1] = --unseen;
    keys[200] = --unseen;
    keys[409] = INT32_MIN - unseen;
    for (const Misses misses : {Misses::kFetch, Misses::kFetch, Misses::kAsync}) {
      std::deque<Request> requests;
      for (size_t i = 0; i < std::size(tables); ++i) {
        requests.emplace_back(tables[i], Int32s(keys.begin(), keys.begin() + 9), Pooling::kNone,
                              offsets, form);
        requests.emplace_back(tables[i], keys, i == 1 ? Pooling::kMean : Pooling::kSum, offsets,
                              form);
      }
      requests.emplace_back(tables[0], keys, Pooling::kMean, offsets, Form{});
      std::vector<TableLookup> lookups;
      lookups.reserve(requests.size());
      for (Request& request : requests) lookups.push_back(request.lookup());
      ASSERT_OK(cache.LookupMany(lookups, {.misses = misses}));
      for (size_t i = 0; i < requests.size(); ++i) EXPECT_TRUE(requests[i].is_answered()) << i;
      ASSERT_TRUE(Eventually([&] { return cache.stats().rows == 3 * (20U - unseen * 3 / 2); }));
    }
  }
}

TEST_P(ServingFormatsTest, ABagThatSpansPassesIsStillRoundedOnce) {
  // A pass on a GPU takes about 500 such rows, and one on the CPU 1,024.
  const Table table = FilledTable("t", 4096, Dtype::kFp32, 3);
  const Cache cache = CacheOf({"t"});
  Int32s keys(1100);
  for (size_t i = 0; i < keys.size(); ++i) keys[i] = i % 3;
  for (const Form& form : {Form{Dtype::kBf16, 0, 0, !on_cpu()}, Form{Dtype::kFp16, 4}}) {
    // On a GPU one pass both ends a bag and begins one.
    Request request(table, keys, Pooling::kMean, {0, 2, 700, 700, 1090}, form);
    ASSERT_OK(cache.LookupMany({request.lookup()}));
    EXPECT_TRUE(request.is_answered()) << form.ToString();
  }
}

TEST_P(ServingFormatsTest, ResultsRoundToEvenAndOverflowToInfinity) {
  const Table table = FilledTable("t", 4, Dtype::kFp32, 1);
  ASSERT_OK(table.Assign(KeyRange(0, 2), Floats{0x1.002p0F, 0x1.006p0F, 65520, -0x3p-25F,  //
                                                0x1.01p0F, 0x1.03p0F, -0x1.ffp127F, 0x1p-133F}));
  const Cache cache = CacheOf({"t"});
  using Bits = std::vector<uint16_t>;
  for (int round = 0; round < 2; ++round) {
    Given fp16(Bits(4), !on_cpu()), bf16(Bits(4), !on_cpu());
    ASSERT_OK(cache.Lookup(Int32s{0}, {Dtype::kFp16, fp16.span().data(), 4}));
    ASSERT_OK(cache.Lookup(Int32s{1}, {Dtype::kBf16, bf16.span().data(), 4}));
    EXPECT_EQ(fp16.Read(), (Bits{0x3c00, 0x3c02, 0x7c00, 0x8002}));
    EXPECT_EQ(bf16.Read(), (Bits{0x3f80, 0x3f82, 0xff80, 0x0001}));
  }
}

TEST_P(ServingFormatsTest, UnknownAndMaskedKeysGiveZerosInEveryForm) {
  FilledTable("t", 4, Dtype::kFp32, 1);
  const Cache cache = CacheOf({"t"});
  int32_t unseen = 10;
  for (const Form& form : Forms()) {
    for (const Misses misses : {Misses::kFetch, Misses::kAsync}) {
      GivenRows rows(Floats(8, 7), 4, form);
      ASSERT_OK(cache.Lookup(Int32s{++unseen, ++unseen}, rows.array(),
                             {.unknown = UnknownKeys::kZeros, .misses = misses}));
      EXPECT_TRUE(rows.Holds(Floats(8))) << form.ToString();
    }
  }
}

TEST_P(ServingFormatsTest, WrongArraysAreRefused) {
  FilledTable("t", 4);
  const Cache cache = CacheOf({"t"});
  Given memory(Floats(64), !on_cpu());
  char* const bytes = reinterpret_cast<char*>(memory.span().data());
  const auto refuses = [&](const RowArray& rows, const std::string& words) {
    return Fails(cache.Lookup(KeyRange(0, 2), rows), absl::StatusCode::kInvalidArgument, words);
  };
  EXPECT_TRUE(refuses({Dtype::kInt8, bytes, 8}, "must be fp32, fp16 or bf16"));
  EXPECT_TRUE(refuses({Dtype::kBf16, bytes + 1, 8}, "aligned to 2 bytes"));
  EXPECT_TRUE(refuses({Dtype::kFp32, bytes, 8, 3}, "a stride of 3"));
  EXPECT_TRUE(refuses({Dtype::kFp16, bytes, 8, kMaxRowStride + 1}, "a stride of 16777216"));
  Given offsets(Int32s{0, -1}, !on_cpu());
  EXPECT_TRUE(Fails(cache.LookupMany({{.keys = KeyRange(0, 2),
                                       .rows = {Dtype::kFp16, bytes, 8},
                                       .pooling = Pooling::kSum,
                                       .offsets = offsets.span()}}),
                    absl::StatusCode::kInvalidArgument, "fall"));
}

// A GPU sums the tiles of the larger numbers of lengths first. The first table never misses.
TEST_P(ServingFormatsTest, LengthsGiveTheBagsThatOffsetsDo) {
  const Table tables[] = {FilledTable("a", 1), FilledTable("b", 3), FilledTable("c", 2)};
  const Cache cache = CacheOf({"a", "b", "c"});
  for (const Table& table : tables) MissesOf(cache, table, KeyRange(0, 20));
  std::mt19937_64 random(1);
  Key unseen = 100;
  for (const size_t most : {1, 700, 4700}) {
    for (const bool on_device : {false, !on_cpu()}) {
      std::deque<Given<int32_t>> narrow;
      std::deque<Given<int64_t>> wide;
      std::deque<std::vector<Key>> keys;
      std::deque<GivenRows> rows;
      std::vector<Floats> expected;
      std::vector<TableLookup> lookups;
      for (size_t i = 0; i < std::size(tables); ++i) {
        const RandomBags bags(i == 1 ? most : most / 4 + 1, random);
        for (Key& key : keys.emplace_back(bags.keys)) {
          key = i != 0 && random() % 50 == 0 ? ++unseen : random() % 20;
        }
        const size_t dim = tables[i].dim();
        expected.push_back(
            Pooled(Must(tables[i].Lookup(keys[i])), dim, bags.offsets, Pooling::kMean));
        rows.emplace_back(Floats(expected[i].size(), 7), dim, Form{.on_device = on_device});
        const OffsetArray lengths =
            i == 2 ? Lengths(wide.emplace_back(bags.lengths, on_device).span())
                   : Lengths(narrow
                                 .emplace_back(Int32s(bags.lengths.begin(), bags.lengths.end()),
                                               on_device)
                                 .span());
        lookups.push_back(
            {tables[i].name(), keys[i], rows[i].array(), {}, Pooling::kMean, lengths});
      }
      ASSERT_OK(cache.LookupMany(lookups));
      for (size_t i = 0; i < rows.size(); ++i) {
        EXPECT_TRUE(rows[i].Holds(expected[i]))
            << most << " bags, table " << i << ", " << on_device;
      }
    }
  }
}

TEST_P(ServingFormatsTest, WrongLengthsAreRefused) {
  FilledTable("t", 1);
  const Cache cache = CacheOf({"t"});
  const std::vector<Key> keys = KeyRange(0, 3);
  for (const bool on_device : {false, !on_cpu()}) {
    for (const std::vector<int64_t>& wrong : kWrongLengths) {
      Given lengths(wrong, on_device);
      Given sums(Floats(3), on_device);
      const TableLookup lookup = {"t", keys,          sums.span(),
                                  {},  Pooling::kSum, Lengths(lengths.span())};
      EXPECT_TRUE(
          Fails(cache.LookupMany({lookup}), absl::StatusCode::kInvalidArgument,
                "the lengths for table \"t\" must not be negative, and must add up to its 3 keys"));
      if (!on_device) continue;
      ASSERT_OK(cache.LookupMany({lookup}, {.misses = Misses::kAsync}));
      EXPECT_THAT(sums.Read(), ::testing::Contains(::testing::IsNan()));
    }
  }
}

}  // namespace
}  // namespace hotrow::test
