#include "client/train/cpu_batch.h"

#include <algorithm>
#include <numeric>

#include "absl/container/fixed_array.h"
#include "client/cache/bag_checks.h"
#include "client/cache/row_arrays.h"
#include "client/train/cpu_sums.h"
#include "common/duplicates.h"
#include "common/key_hash.h"
#include "common/prefetch.h"
#include "common/row_ops.h"
#include "common/status.h"

namespace hotrow::internal {
namespace {

// Floats that one task of the thread pool adds up, about.
constexpr size_t kTaskFloats = 256 * 1024;
// Gradients are summed for blocks of rows, in room that stays in the first-level cache.
constexpr size_t kBlockFloats = 2048;
constexpr size_t kMostBlockRows = 16;
// Results that must be converted are first made in so many floats.
constexpr size_t kConvertedFloats = 2 * kMaxDim;

// Neighbouring result rows of a part, or distinct keys of a table.
struct CpuTask {
  uint32_t owner;  // The part, or the entry of `groups_`.
  uint32_t begin;
  uint32_t end;
};

// Cuts the ranges between `bounds[begin]` and `bounds[end]` into tasks of like cost, where a range
// costs as much as `extra` terms more than it has.
void AppendTasks(uint32_t owner, const uint32_t* bounds, uint32_t begin, uint32_t end, size_t dim,
                 size_t extra, std::vector<CpuTask>& tasks) {
  const size_t terms = kTaskFloats / (dim + 16);
  for (uint32_t i = begin + 1; i <= end; ++i) {
    if (i < end && bounds[i] - bounds[begin] + (i - begin) * extra < terms) continue;
    tasks.push_back({owner, begin, i});
    begin = i;
  }
}

class CpuBatch final : public DeviceBatch {
 public:
  explicit CpuBatch(CpuContext& context) : context_(context) {}

  absl::Status Load(std::span<const BatchPart> parts, StreamHandle /*stream*/) override {
    parts_.clear();
    groups_.clear();
    keys_.clear();
    bags_.clear();
    weights_.clear();
    by_owner_.clear();
    wrong_offsets_ = absl::OkStatus();
    for (const BatchPart& part : parts) {
      wrong_offsets_ = CheckOffsets(LookupOf(part));
      if (!wrong_offsets_.ok()) break;
      Append(part);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Distinct> Deduplicate(Deadline /*deadline*/) override {
    HOTROW_RETURN_IF_ERROR(wrong_offsets_);
    ForEach(groups_.size(), [&](size_t i) { groups_[i].distinct.emplace(KeysOf(groups_[i])); });
    uint32_t count = 0;
    table_ends_.assign(context_.tables.size(), 0);
    for (Group& group : groups_) {
      group.first_distinct = count;
      table_ends_[group.table] = count += group.distinct->keys().size();
    }
    std::partial_sum(table_ends_.begin(), table_ends_.end(), table_ends_.begin(),
                     [](uint32_t a, uint32_t b) { return std::max(a, b); });
    distinct_.resize(count);
    first_positions_.resize(count);
    uses_.resize(count + 1);
    uses_[count] = keys_.size();
    sources_.resize(keys_.size());
    earlier_uses_.resize(keys_.size());
    use_weights_.resize(weights_.empty() ? 0 : keys_.size());
    ForEach(groups_.size(), [&](size_t i) { ListUses(groups_[i]); });
    PlanTasks();
    return Distinct{distinct_, first_positions_, table_ends_};
  }

  absl::StatusOr<KeysByOwner> SortByOwner(uint32_t ranks, Deadline /*deadline*/) override {
    const auto for_each_key = [&](const auto& visit) {
      for (uint32_t table = 0, number = 0; table < table_ends_.size(); ++table) {
        for (; number < table_ends_[table]; ++number) {
          visit(number,
                ShardOfHash(HashKey(distinct_[number]), ranks) * table_ends_.size() + table);
        }
      }
    };
    KeysByOwner sorted = {std::vector<Key>(distinct_.size()),
                          std::vector<uint32_t>(ranks * table_ends_.size())};
    // A counting sort, in which each run's beginning moves on to its end.
    for_each_key([&](uint32_t /*number*/, size_t run) { ++sorted.ends[run]; });
    std::exclusive_scan(sorted.ends.begin(), sorted.ends.end(), sorted.ends.begin(), 0U);
    by_owner_.resize(distinct_.size());
    for_each_key([&](uint32_t number, size_t run) {
      sorted.keys[sorted.ends[run]] = distinct_[number];
      by_owner_[sorted.ends[run]++] = number;
    });
    return sorted;
  }

  absl::StatusOr<std::span<float* const>> Addresses(std::span<const PackedRun> runs,
                                                    StreamHandle /*stream*/) override {
    addresses_.resize(distinct_.size());
    size_t next = 0;
    for (const PackedRun& run : runs) {
      for (size_t i = 0; i < run.count; ++i, ++next) {
        addresses_[by_owner_.empty() ? next : by_owner_[next]] = run.packed + i * run.words;
      }
    }
    return addresses_;
  }

  absl::Status Pool(std::span<float* const> rows, std::span<const RowArray> results,
                    StreamHandle /*stream*/, Deadline /*deadline*/) override {
    const std::span<float* const> values = Unpacked(rows);
    ForEach(bag_tasks_.size(), [&](size_t i) {
      const CpuTask& task = bag_tasks_[i];
      const RowArray& result = results[task.owner];
      const size_t dim = DimOf(groups_[parts_[task.owner].group]);
      if (IsPlain(result, dim)) {
        return PoolTask(task, values, static_cast<float*>(result.data()) + task.begin * dim);
      }
      const uint32_t block = std::min<size_t>(kConvertedFloats / dim, task.end - task.begin);
      const auto floats = std::make_unique_for_overwrite<float[]>(block * dim);
      for (uint32_t begin = task.begin; begin < task.end; begin += block) {
        const uint32_t count = std::min(block, task.end - begin);
        PoolTask({task.owner, begin, begin + count}, values, floats.get());
        ConvertRows({floats.get(), count * dim}, SomeRows(result, dim, begin, count), dim);
      }
    });
    return absl::OkStatus();
  }

  absl::Status KeepGradients(std::span<const ConstRowArray> gradients, float* kept,
                             StreamHandle /*stream*/) override {
    ForEach(bag_tasks_.size(), [&](size_t i) {
      const CpuTask& task = bag_tasks_[i];
      const Part& part = parts_[task.owner];
      const size_t dim = DimOf(groups_[part.group]);
      const size_t count = task.end - task.begin;
      const std::span<float> out(kept + part.gradient_at + task.begin * dim, count * dim);
      ConvertRows(SomeRows(gradients[task.owner], dim, task.begin, count), out, dim);
      if (part.pooling == Pooling::kMean) DivideByBagSizes(BoundsOf(task), dim, out.data());
      CheckGradients(task, out);
    });
    return absl::OkStatus();
  }

  // A table's sums read one array of floats, as they are.
  bool Borrow(std::span<const ConstRowArray> gradients) override {
    if (parts_.size() != groups_.size()) return false;
    for (size_t i = 0; i < parts_.size(); ++i) {
      if (parts_[i].pooling == Pooling::kMean || !IsPlain(gradients[i], DimOf(groups_[i]))) {
        return false;
      }
    }
    ForEach(bag_tasks_.size(), [&](size_t i) {
      const CpuTask& task = bag_tasks_[i];
      const size_t dim = DimOf(groups_[task.owner]);
      const auto* const rows = static_cast<const float*>(gradients[task.owner].data());
      CheckGradients(task, {rows + task.begin * dim, rows + task.end * dim});
    });
    return true;
  }

  absl::Status Sum(const Gradients& gradients, std::span<float* const> sums,
                   StreamHandle /*stream*/) override {
    ForEach(key_tasks_.size(), [&](size_t i) {
      const CpuTask& task = key_tasks_[i];
      for (uint32_t key = task.begin; key < task.end; ++key) {
        AddUses(groups_[task.owner], key, key + 1, gradients, sums[key]);
      }
    });
    return absl::OkStatus();
  }

  absl::Status Step(const Gradients& gradients, std::span<float* const> rows,
                    std::span<float*> /*stepped*/, std::span<const double> lrs, float divisor,
                    StreamHandle /*stream*/) override {
    ForEach(key_tasks_.size(), [&](size_t i) {
      const CpuTask& task = key_tasks_[i];
      const Group& group = groups_[task.owner];
      const size_t dim = DimOf(group);
      const uint32_t block = std::clamp<size_t>(kBlockFloats / dim, 1, kMostBlockRows);
      absl::FixedArray<float, kBlockFloats> scratch(block * dim);
      float* const sums = scratch.data();
      for (uint32_t begin = task.begin; begin < task.end; begin += block) {
        const uint32_t end = std::min(begin + block, task.end);
        AddUses(group, begin, end, gradients, sums);
        if (divisor != 1) {
          std::for_each_n(sums, (end - begin) * dim, [&](float& sum) { sum /= divisor; });
        }
        const std::optional<size_t> unstorable =
            StepScatteredRows(context_.tables[group.table], lrs[group.table],
                              {&distinct_[begin], end - begin}, sums, rows.subspan(begin));
        if (!unstorable) continue;
        const MutexLock lock(context_.mutex);
        context_.faults.unstorable = {group.table, distinct_[begin + *unstorable]};
      }
    });
    return absl::OkStatus();
  }

 private:
  struct Part {
    uint32_t group;
    Pooling pooling;
    bool weighted;
    uint32_t first_key;  // Among its group's.
    size_t first_bound;  // In `bags_`.
    uint32_t bags;       // Without pooling each key is a bag.
    uint64_t gradient_at;
  };

  // The parts of one table.
  struct Group {
    uint32_t table;
    uint32_t first_part;
    uint32_t first_key;
    uint64_t gradient_at;  // The least of its parts'.
    uint32_t keys = 0;
    bool weighted = false;
    uint32_t first_distinct = 0;
    std::optional<DistinctKeys> distinct;
  };

  void ForEach(size_t count, absl::FunctionRef<void(size_t)> task) {
    const auto run = [&](size_t i) {
      task(i);
      return absl::OkStatus();
    };
    context_.pool.Run(count, run).IgnoreError();
  }

  size_t DimOf(const Group& group) const { return context_.tables[group.table].dim; }
  std::span<const Key> KeysOf(const Group& group) const {
    return std::span(keys_).subspan(group.first_key, group.keys);
  }
  std::span<const uint32_t> BoundsOf(const CpuTask& task) const {
    return {&bags_[parts_[task.owner].first_bound + task.begin], task.end - task.begin + size_t{1}};
  }
  const float* WeightsOf(const Part& part) const {
    return part.weighted ? &weights_[groups_[part.group].first_key + part.first_key] : nullptr;
  }

  void Append(const BatchPart& part) {
    if (groups_.empty() || groups_.back().table != part.index) {
      groups_.push_back({.table = part.index,
                         .first_part = static_cast<uint32_t>(parts_.size()),
                         .first_key = static_cast<uint32_t>(keys_.size()),
                         .gradient_at = part.gradient_at});
    }
    Group& group = groups_.back();
    group.gradient_at = std::min<uint64_t>(group.gradient_at, part.gradient_at);
    parts_.push_back({static_cast<uint32_t>(groups_.size() - 1), part.pooling,
                      !part.weights.empty(), group.keys, bags_.size(),
                      static_cast<uint32_t>(part.result_rows()), part.gradient_at});
    if (!part.weights.empty()) {
      group.weighted = true;
      weights_.resize(keys_.size());
      weights_.insert(weights_.end(), part.weights.begin(), part.weights.end());
    }
    group.keys += part.keys.size();
    part.keys.Visit([&](auto keys) { keys_.insert(keys_.end(), keys.begin(), keys.end()); });
    if (part.pooling == Pooling::kNone) {
      bags_.resize(bags_.size() + part.keys.size());
      std::iota(bags_.end() - part.keys.size(), bags_.end(), 0);
    }
    part.offsets.Visit([&](auto bags) { bags_.insert(bags_.end(), bags.begin(), bags.end()); });
    if (part.offsets.are_lengths()) {
      const auto own = std::span(bags_).last(part.offsets.size());
      std::exclusive_scan(own.begin(), own.end(), own.begin(), 0U);
    }
    bags_.push_back(part.keys.size());
  }

  // Sorts the group's positions by their distinct key, by counting.
  void ListUses(const Group& group) {
    const std::span<const uint32_t> numbers = group.distinct->numbers();
    const std::span<const Key> keys = group.distinct->keys();
    std::ranges::copy(keys, distinct_.begin() + group.first_distinct);
    uint32_t* const firsts = first_positions_.data() + group.first_distinct;
    uint32_t* const starts = uses_.data() + group.first_distinct;
    uint32_t* const earlier = earlier_uses_.data() + group.first_key;
    const uint32_t first_key = group.first_key;
    std::fill_n(starts, keys.size(), 0);
    for (uint32_t i = 0; i < numbers.size(); ++i) earlier[i] = starts[numbers[i]]++;
    for (uint32_t i = 0, seen = 0; seen < keys.size(); ++i) {
      firsts[seen] = first_key + i;
      seen += static_cast<uint32_t>(earlier[i] == 0);
    }
    std::exclusive_scan(starts, starts + keys.size(), starts, first_key);

    const size_t dim = DimOf(group);
    const uint32_t index = parts_[group.first_part].group;
    for (size_t p = group.first_part; p < parts_.size() && parts_[p].group == index; ++p) {
      const Part& part = parts_[p];
      const float* const weights = WeightsOf(part);
      const uint32_t* const bounds = &bags_[part.first_bound];
      for (uint32_t bag = 0; bag < part.bags; ++bag) {
        const uint64_t source = part.gradient_at - group.gradient_at + bag * dim;
        for (uint32_t i = bounds[bag], end = bounds[bag + 1]; i < end; ++i) {
          const size_t position = size_t{part.first_key} + i;
          const uint32_t use = starts[numbers[position]] + earlier[position];
          sources_[use] = source;
          if (group.weighted) use_weights_[use] = weights != nullptr ? weights[i] : 1;
        }
      }
    }
  }

  void PlanTasks() {
    bag_tasks_.clear();
    for (uint32_t i = 0; i < parts_.size(); ++i) {
      const Part& part = parts_[i];
      AppendTasks(i, &bags_[part.first_bound], 0, part.bags, DimOf(groups_[part.group]), 1,
                  bag_tasks_);
    }
    key_tasks_.clear();
    for (uint32_t i = 0; i < groups_.size(); ++i) {
      const Group& group = groups_[i];
      AppendTasks(i, uses_.data(), group.first_distinct, table_ends_[group.table], DimOf(group), 6,
                  key_tasks_);
    }
  }

  // `rows`, with those of 16-bit tables replaced by fp32 copies.
  std::span<float* const> Unpacked(std::span<float* const> rows) {
    const auto is_packed = [&](const Group& group) {
      return context_.tables[group.table].dtype != Dtype::kFp32;
    };
    if (std::ranges::none_of(groups_, is_packed)) return rows;
    unpacked_rows_.assign(rows.begin(), rows.end());
    unpacked_.resize(groups_.size());
    for (size_t i = 0; i < groups_.size(); ++i) {
      const Group& group = groups_[i];
      if (is_packed(group)) unpacked_[i].resize(group.distinct->keys().size() * DimOf(group));
    }
    ForEach(key_tasks_.size(), [&](size_t i) {
      const CpuTask& task = key_tasks_[i];
      const Group& group = groups_[task.owner];
      const TableSpec& spec = context_.tables[group.table];
      for (uint32_t key = task.begin; is_packed(group) && key < task.end; ++key) {
        unpacked_rows_[key] = &unpacked_[task.owner][(key - group.first_distinct) * DimOf(group)];
        UnpackRows(spec.dtype, spec.dim, 1, rows[key], unpacked_rows_[key]);
      }
    });
    return unpacked_rows_;
  }

  void PoolTask(const CpuTask& task, std::span<float* const> values, float* out) const {
    const Part& part = parts_[task.owner];
    const Group& group = groups_[part.group];
    const size_t dim = DimOf(group);
    float* const* const table_rows = values.data() + group.first_distinct;
    const uint32_t* const numbers = group.distinct->numbers().data() + part.first_key;
    if (part.pooling == Pooling::kNone) {
      return CopyRows(table_rows, {numbers + task.begin, numbers + task.end}, dim, out);
    }
    AddBags(BoundsOf(task), table_rows, numbers, WeightsOf(part), dim, out);
    if (part.pooling == Pooling::kMean) DivideByBagSizes(BoundsOf(task), dim, out);
  }

  static void CopyRows(float* const* rows, std::span<const uint32_t> numbers, size_t dim,
                       float* out) {
    constexpr size_t kAhead = 8;
    for (size_t i = 0; i < numbers.size(); ++i) {
      if (i + kAhead < numbers.size()) PrefetchRow(rows[numbers[i + kAhead]], dim);
      std::copy_n(rows[numbers[i]], dim, out + i * dim);
    }
  }

  static void DivideByBagSizes(std::span<const uint32_t> bounds, size_t dim, float* rows) {
    for (size_t bag = 0; bag + 1 < bounds.size(); ++bag) {
      const auto size = static_cast<float>(std::max(bounds[bag + 1] - bounds[bag], 1U));
      std::for_each_n(rows + bag * dim, dim, [&](float& value) { value /= size; });
    }
  }

  void CheckGradients(const CpuTask& task, std::span<const float> gradients) {
    const Part& part = parts_[task.owner];
    const std::span<const uint32_t> bounds = BoundsOf(task);
    const float* const weights = WeightsOf(part);
    if (FindNonFinite(gradients) ||
        (weights != nullptr && FindNonFinite({weights + bounds[0], weights + bounds.back()}))) {
      const MutexLock lock(context_.mutex);
      context_.faults.non_finite_table = groups_[part.group].table;
    }
  }

  void AddUses(const Group& group, uint32_t begin, uint32_t end, const Gradients& gradients,
               float* sums) const {
    const float* const of_group =
        gradients.borrowed.empty()
            ? gradients.kept + group.gradient_at
            : static_cast<const float*>(gradients.borrowed[group.first_part].data());
    AddGradients({&uses_[begin], end - begin + size_t{1}}, of_group, sources_,
                 group.weighted ? use_weights_.data() : nullptr, DimOf(group), sums);
  }

  CpuContext& context_;
  absl::Status wrong_offsets_;
  std::vector<Part> parts_;
  std::vector<Group> groups_;
  std::vector<Key> keys_;
  std::vector<float> weights_;  // By position, as far as the last part that has any.
  std::vector<uint32_t> bags_;  // For each part, where its bags begin and the last one ends.

  std::vector<Key> distinct_;
  std::vector<uint32_t> first_positions_;
  std::vector<uint32_t> table_ends_;
  // Distinct key k has the entries from uses_[k] to uses_[k + 1] of the two arrays below.
  std::vector<uint32_t> uses_;
  std::vector<uint64_t> sources_;  // Where a gradient begins among its group's.
  std::vector<float> use_weights_;
  std::vector<uint32_t> earlier_uses_;  // Of the key at each position.

  std::vector<uint32_t> by_owner_;  // The keys' numbers, if they have been sorted so.
  std::vector<float*> addresses_;

  std::vector<CpuTask> bag_tasks_;
  std::vector<CpuTask> key_tasks_;
  std::vector<std::vector<float>> unpacked_;  // By group.
  std::vector<float*> unpacked_rows_;
};

}  // namespace

std::unique_ptr<DeviceBatch> NewCpuBatch(CpuContext& context) {
  return std::make_unique<CpuBatch>(context);
}

}  // namespace hotrow::internal
