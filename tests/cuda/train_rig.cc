#include "tests/cuda/train_rig.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "common/row_ops.h"
#include "common/status_macros.h"

namespace hotrow::test {
namespace {

using internal::Memory;

void Require(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

template <typename T>
void ExpectSame(const char* what, const std::vector<T>& got, const std::vector<T>& expected) {
  ASSERT_EQ(got.size(), expected.size()) << "wrong " << what;
  const auto [one, other] = std::ranges::mismatch(got, expected);
  if (one == got.end()) return;
  ADD_FAILURE() << "wrong " << what << " at " << one - got.begin() << ": " << std::hex << *one
                << " for " << *other;
}

}  // namespace

TestPart RandomPart(std::mt19937_64& random, uint32_t table, uint32_t dim, size_t keys,
                    Key distinct, Pooling pooling, bool weighted) {
  const auto unit = [&] { return static_cast<float>(random() >> 40) * 0x1p-24F; };
  TestPart part = {.table = table, .pooling = pooling};
  for (size_t i = 0; i < keys; ++i) {
    const auto key = static_cast<Key>(std::pow(static_cast<double>(distinct + 1), unit())) - 1;
    part.keys.push_back(key % 3 == 2 ? ~Key{0} - (key - 2) * (Key{1} << 32) : key);
    if (weighted) part.weights.push_back(4 * unit() - 2);
  }
  if (pooling != Pooling::kNone) {
    part.offsets.resize(keys / 4 + 2);
    for (int64_t& offset : part.offsets) offset = random() % (keys + 1);
    part.offsets[0] = 0;
    std::ranges::sort(part.offsets);
  }
  part.gradient.resize((pooling == Pooling::kNone ? keys : part.offsets.size()) * dim);
  for (float& value : part.gradient) {
    value =
        random() % 50 == 0 ? -0.0F : std::ldexp(unit() - 0.5F, -static_cast<int>(random() % 12));
  }
  return part;
}

TrainRig::TrainRig(std::unique_ptr<internal::TrainDevice> device, std::vector<TableSpec> tables,
                   std::vector<void*> streams)
    : device_(std::move(device)),
      tables_(std::move(tables)),
      streams_(std::move(streams)),
      batch_(Must(device_->NewBatch())) {
  for (size_t i = 0; i < tables_.size(); ++i) names_.push_back("t" + std::to_string(i));
}

void* TrainRig::Place(const void* values, size_t bytes, size_t item_bytes, Where where) {
  if (bytes == 0) return nullptr;
  if (where == Where::kEachElsewhere) where = static_cast<Where>(placed_++ * 7 / 3 % 4);
  const size_t skip = where == Where::kMisaligned ? item_bytes : 0;
  const bool on_host = where == Where::kHost || where == Where::kPinned;
  void* memory = nullptr;
  if (where == Where::kHost) {
    memory = pageable_.emplace_back(bytes / sizeof(Key) + 1).data();
  } else {
    buffers_.push_back(Must(device_->Allocate(on_host ? Memory::kStaging : Memory::kDevice,
                                              (skip + bytes) / sizeof(float))));
    memory = buffers_.back()->data();
  }
  char* const array = static_cast<char*>(memory) + skip;
  if (on_host) {
    std::memcpy(array, values, bytes);
    host_arrays_.emplace_back(array, bytes);
    return array;
  }
  const std::unique_ptr<internal::Marker> copied = Must(device_->NewMarker());
  Require(device_->Copy(array, values, bytes, device_->side_stream(), Patiently()));
  Require(copied->Set(device_->side_stream()));
  for (void* stream : streams_) Require(copied->Precede(stream));
  return array;
}

void TrainRig::SpoilHostArrays() {
  for (const std::span<char> array : host_arrays_) std::ranges::fill(array, 0x7f);
  host_arrays_.clear();
}

float* TrainRig::Upload(std::span<const float> values) {
  return static_cast<float*>(
      Place(values.data(), values.size_bytes(), sizeof(float), Where::kDevice));
}

template <typename T>
std::vector<T> TrainRig::Fetch(std::span<const T> values) {
  std::vector<T> copy(values.size());
  void* const latest = streams_[(calls_ + streams_.size() - 1) % streams_.size()];
  Require(device_->Copy(copy.data(), values.data(), values.size_bytes(), latest, Patiently()));
  return copy;
}

std::vector<uint32_t> TrainRig::Download(const float* values, size_t count) {
  return Fetch<uint32_t>({reinterpret_cast<const uint32_t*>(values), count});
}

const TableSpec& TrainRig::SpecOf(const Outcome& outcome, size_t number) const {
  return tables_[std::ranges::upper_bound(outcome.table_ends, number) - outcome.table_ends.begin()];
}

bool TrainRig::CopyUnstepped(const Outcome& outcome, std::span<float* const> stepped,
                             const Rows& from, const Rows& to) {
  const std::vector<float*> addresses = Fetch(stepped);
  for (size_t i = 0; i < addresses.size(); ++i) {
    if (addresses[i] == to.addresses[i]) continue;
    EXPECT_EQ(addresses[i], nullptr);
    Require(device_->Copy(to.addresses[i], from.addresses[i],
                          FullRowFloats(SpecOf(outcome, i)) * sizeof(float), NextStream(),
                          Patiently()));
    Download(to.addresses[i], 1);
  }
  return !stepped.empty() && addresses != to.addresses;
}

TrainRig::Rows TrainRig::PlaceRows(const Outcome& outcome, bool aligned, Content content) {
  std::vector<float> memory;
  std::vector<size_t> starts(outcome.keys.size());
  for (size_t i = starts.size(); i-- > 0;) {
    const TableSpec& spec = SpecOf(outcome, i);
    starts[i] = aligned ? (memory.size() + 3) / 4 * 4 : memory.size() + 1;
    memory.resize(starts[i] + (content != Content::kSums ? FullRowFloats(spec) : spec.dim), 7);
    if (content != Content::kRows) continue;
    InitValues(spec, outcome.keys[i], &memory[starts[i]]);
    InitState(spec, memory.data() + starts[i] + ValueWords(spec));
  }
  Rows rows = {.memory = Upload(memory), .floats = memory.size()};
  for (const size_t start : starts) rows.addresses.push_back(rows.memory + start);
  return rows;
}

absl::Status TrainRig::Load(const Trial& trial) {
  std::vector<internal::BatchPart> parts;
  gradient_floats_ = 0;
  for (const TestPart& part : trial.parts) {
    const size_t at = (gradient_floats_ + 3) / 4 * 4;
    parts.push_back({{names_[part.table], Place(part.keys, trial.where), part.pooling,
                      Place(part.offsets, trial.where), Place(part.weights, trial.where)},
                     part.table,
                     at});
    gradient_floats_ = at + part.gradient.size();
  }
  HOTROW_RETURN_IF_ERROR(batch_->Load(parts, NextStream()));
  SpoilHostArrays();
  return absl::OkStatus();
}

absl::StatusOr<Outcome> TrainRig::Run(const Trial& trial) {
  HOTROW_RETURN_IF_ERROR(Load(trial));
  HOTROW_ASSIGN_OR_RETURN(const internal::Distinct distinct, batch_->Deduplicate(Patiently()));
  Outcome outcome = {Fetch(distinct.keys),
                     Fetch(distinct.first_positions),
                     {distinct.table_ends.begin(), distinct.table_ends.end()}};
  const bool in_place = device_->name() == "cpu";
  Rows rows = PlaceRows(outcome, trial.aligned_rows, Content::kRows);
  Rows spare = PlaceRows(outcome, trial.aligned_rows, Content::kSpareRows);
  const Rows sums = PlaceRows(outcome, trial.aligned_rows, Content::kSums);
  const auto list = [&](const Rows& some) -> std::span<float* const> {
    if (trial.lists_on_device) return UploadList(some.addresses);
    return some.addresses;
  };
  outcome.rows_before = Download(rows.memory, rows.floats);
  float* const kept = Upload(std::vector<float>(gradient_floats_, NAN));
  std::vector<RowArray> results;
  for (const TestPart& part : trial.parts) {
    results.emplace_back(Place(std::vector<float>(part.gradient.size(), NAN), trial.where));
  }
  host_arrays_.clear();
  std::vector<ConstRowArray> gradients;
  for (const TestPart& part : trial.parts)
    gradients.emplace_back(Place(part.gradient, trial.where));
  std::vector<double> lrs;
  for (size_t table = 0; table < tables_.size(); ++table) lrs.push_back(trial.lr / (1 + table % 3));

  // Nothing but the batch orders these calls.
  outcome.borrowed = trial.borrow && batch_->Borrow(gradients);
  internal::Gradients given = {.borrowed = gradients};
  if (!outcome.borrowed) {
    HOTROW_RETURN_IF_ERROR(batch_->KeepGradients(gradients, kept, NextStream()));
    given = {.kept = kept};
    SpoilHostArrays();
  }
  host_arrays_.clear();  // Borrowed ones must stay as they are.
  if (trial.sum) HOTROW_RETURN_IF_ERROR(batch_->Sum(given, list(sums), NextStream()));
  std::span<float*> stepped;
  for (int step = 0; step < trial.steps; ++step) {
    if (!in_place) stepped = UploadList(spare.addresses);
    HOTROW_RETURN_IF_ERROR(
        batch_->Step(given, list(rows), stepped, lrs, trial.divisor, NextStream()));
    if (!in_place) std::swap(rows, spare);
  }
  HOTROW_RETURN_IF_ERROR(batch_->Pool(list(rows), results, NextStream(), Patiently()));
  if (CopyUnstepped(outcome, stepped, spare, rows)) {
    HOTROW_RETURN_IF_ERROR(batch_->Pool(list(rows), results, NextStream(), Patiently()));
  }
  if (!in_place && trial.steps == 1) {
    ExpectSame("rows left behind", Download(spare.memory, spare.floats), outcome.rows_before);
  }

  for (const RowArray& result : results) {
    const std::vector<uint32_t> bits = Download(static_cast<float*>(result.data()), result.size());
    outcome.results.insert(outcome.results.end(), bits.begin(), bits.end());
  }
  outcome.sums = Download(sums.memory, sums.floats);
  outcome.rows = Download(rows.memory, rows.floats);
  HOTROW_ASSIGN_OR_RETURN(outcome.faults,
                          Must(device_->TakeFaults(NextStream()))->Wait(Patiently()));
  buffers_.clear();
  pageable_.clear();
  return outcome;
}

void ExpectSameBits(const Outcome& got, const Outcome& expected) {
  ExpectSame("keys", got.keys, expected.keys);
  ExpectSame("first positions", got.first_positions, expected.first_positions);
  ExpectSame("table ends", got.table_ends, expected.table_ends);
  ExpectSame("sums", got.sums, expected.sums);
  ExpectSame("rows", got.rows, expected.rows);
  ExpectSame("results", got.results, expected.results);
}

}  // namespace hotrow::test
