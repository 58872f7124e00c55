#ifndef HOTROW_TABLE_SPEC_H_
#define HOTROW_TABLE_SPEC_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "hotrow/dtype.h"

namespace hotrow {

inline constexpr uint32_t kMaxDim = 16384;
inline constexpr size_t kMaxTables = 4096;
inline constexpr size_t kMaxTableNameLength = 128;

enum class Init : uint8_t { kZeros, kUniform, kNormal };
enum class Optimizer : uint8_t { kNone, kSgd, kAdagrad, kRowwiseAdagrad, kAdam, kFtrl };

// A number that picks a table's initial rows. One that was not given reads as 0 until the table is
// created: then a new table takes TextKey of its name, and one that exists keeps its own.
class Seed {
 public:
  constexpr Seed() = default;
  // NOLINTNEXTLINE(google-explicit-constructor): a seed is written and read as a number.
  constexpr Seed(uint64_t number) : number_(number), is_given_(true) {}
  // NOLINTNEXTLINE(google-explicit-constructor)
  constexpr operator uint64_t() const { return number_; }

  constexpr bool is_given() const { return is_given_; }

 private:
  uint64_t number_ = 0;
  bool is_given_ = false;
};

// What a table holds and how it learns. docs/tables.md gives the formulas.
struct TableSpec {
  uint32_t dim = 0;
  Dtype dtype = Dtype::kFp32;  // An int8 table takes no optimizer.

  Init init = Init::kUniform;
  double init_scale = 0.05;  // Uniform: the bound on either side of 0. Normal: the deviation.
  Seed seed;

  Optimizer optimizer = Optimizer::kNone;
  double lr = 0.01;
  std::optional<double> eps;       // Unset: 1e-10 for adagrad, 1e-8 for the others.
  double weight_decay = 0;         // Adds weight_decay * w to the gradient of a pushed row.
  double initial_accumulator = 0;  // adagrad, rowwise_adagrad, ftrl
  double beta1 = 0.9;              // adam
  double beta2 = 0.999;            // adam
  double ftrl_beta = 1;            // ftrl
  double l1 = 0;                   // ftrl
  double l2 = 0;                   // ftrl

  double ttl = 0;  // Seconds after its last write at which a row expires. 0: never.

  // Floats of optimizer state per row: none for sgd; dim sums for adagrad; one for
  // rowwise_adagrad; dim first moments, dim second moments and the step count for adam; dim z and
  // dim n for ftrl.
  uint32_t state_dim() const;

  // `eps`, or the optimizer's default.
  double effective_eps() const;
};

// What Store::AlterTable changes. Unset fields stay as they are.
struct TableChange {
  std::optional<double> lr;
  std::optional<double> ttl;  // 0 removes it.
};

struct TableInfo {
  std::string name;
  // Tells this table from any other that has had, or will have, the same name.
  uint64_t generation = 0;
  TableSpec spec;
  // If it has taken the place of a table with the same dim, dtype and optimizer, as by a restore:
  // the generation with which that line of tables began. Otherwise 0.
  uint64_t first_generation = 0;
  // For each setting that has been altered: the value that CreateTable last asked for.
  TableChange declared;
};

absl::Status ValidateTableName(std::string_view name);
absl::Status ValidateTableSpec(const TableSpec& spec);

// A spec as text, field by field. Numbers carry enough digits to read back exactly.
struct SpecField {
  std::string name;
  std::string value;
  bool is_number = false;
  bool in_use = true;  // False for a constant of another optimizer.
};
std::vector<SpecField> DescribeSpec(const TableSpec& spec);

// Sets the field that DescribeSpec calls `name` from its text.
absl::Status SetSpecField(std::string_view name, std::string_view value, TableSpec& spec);

}  // namespace hotrow

#endif  // HOTROW_TABLE_SPEC_H_
