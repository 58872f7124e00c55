#include "hotrow/table_spec.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <limits>

#include "absl/strings/ascii.h"
#include "common/enum_names.h"
#include "common/status.h"

namespace hotrow {
namespace {

constexpr EnumNames<Dtype, 4> kDtypes{"dtype", {"fp32", "fp16", "bf16", "int8"}};
constexpr EnumNames<Init, 3> kInits{"init", {"zeros", "uniform", "normal"}};
constexpr EnumNames<Optimizer, 6> kOptimizers{
    "optimizer", {"none", "sgd", "adagrad", "rowwise_adagrad", "adam", "ftrl"}};

constexpr unsigned Bit(Optimizer optimizer) { return 1U << static_cast<unsigned>(optimizer); }
constexpr unsigned kAnyOptimizer = ~Bit(Optimizer::kNone);
constexpr unsigned kAdagrads = Bit(Optimizer::kAdagrad) | Bit(Optimizer::kRowwiseAdagrad);

// Small enough that no initial value overflows a float.
constexpr double kLargestConstant = 1e30;
// The same for fp16: a normal value is within 5.8 deviations.
constexpr double kLargestFp16InitScale = 1e4;

// Some 30 years: write times are seconds in 32 bits.
constexpr double kLongestTtl = 1e9;

struct Constant {
  std::string_view name;
  double TableSpec::*field;
  unsigned used_by;
  double below = kLargestConstant;
};
constexpr std::array<Constant, 8> kConstants = {{
    {"lr", &TableSpec::lr, kAnyOptimizer},
    {"weight_decay", &TableSpec::weight_decay, kAnyOptimizer},
    {"initial_accumulator", &TableSpec::initial_accumulator, kAdagrads | Bit(Optimizer::kFtrl)},
    {"beta1", &TableSpec::beta1, Bit(Optimizer::kAdam), 1},
    {"beta2", &TableSpec::beta2, Bit(Optimizer::kAdam), 1},
    {"ftrl_beta", &TableSpec::ftrl_beta, Bit(Optimizer::kFtrl)},
    {"l1", &TableSpec::l1, Bit(Optimizer::kFtrl)},
    {"l2", &TableSpec::l2, Bit(Optimizer::kFtrl)},
}};

absl::Status CheckConstant(std::string_view name, double value, double below) {
  if (value >= 0 && value < below) return absl::OkStatus();
  return Invalid("{} is {}, but must be at least 0 and below {}", name, value, below);
}

template <typename Number>
absl::Status ParseSpecNumber(std::string_view name, std::string_view text, Number& number) {
  const char* const end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data(), end, number);
  if (parsed.ec == std::errc() && parsed.ptr == end) return absl::OkStatus();
  if constexpr (std::is_integral_v<Number>) {
    return Invalid("{} is {}, but must be a whole number that is not negative, of {} bits at most",
                   name, Quote(text), std::numeric_limits<Number>::digits);
  }
  return Invalid("{} is {}, but must be a number", name, Quote(text));
}

template <typename Enum, size_t N>
absl::Status ParseSpecEnum(const EnumNames<Enum, N>& names, std::string_view text, Enum& value) {
  HOTROW_ASSIGN_OR_RETURN(value, names.Parse(text));
  return absl::OkStatus();
}

}  // namespace

uint32_t TableSpec::state_dim() const {
  switch (optimizer) {
    case Optimizer::kAdagrad:
      return dim;
    case Optimizer::kRowwiseAdagrad:
      return 1;
    case Optimizer::kAdam:
      return 2 * dim + 1;
    case Optimizer::kFtrl:
      return 2 * dim;
    default:
      return 0;
  }
}

double TableSpec::effective_eps() const {
  return eps.value_or(optimizer == Optimizer::kAdagrad ? 1e-10 : 1e-8);
}

absl::Status ValidateTableName(std::string_view name) {
  const auto allowed = [](char c) {
    return absl::ascii_isalnum(c) || c == '_' || c == '.' || c == '-';
  };
  if (!name.empty() && name.size() <= kMaxTableNameLength &&
      std::all_of(name.begin(), name.end(), allowed)) {
    return absl::OkStatus();
  }
  return Invalid("{} is not a table name: a name has 1 to {} characters from A-Za-z0-9_.-",
                 Quote(name), kMaxTableNameLength);
}

absl::Status ValidateTableSpec(const TableSpec& spec) {
  if (spec.dim < 1 || spec.dim > kMaxDim) {
    return Invalid("dim is {}, but must be from 1 to {}", spec.dim, kMaxDim);
  }
  HOTROW_RETURN_IF_ERROR(kDtypes.Parse(kDtypes.Name(spec.dtype)).status());
  HOTROW_RETURN_IF_ERROR(kInits.Parse(kInits.Name(spec.init)).status());
  HOTROW_RETURN_IF_ERROR(kOptimizers.Parse(kOptimizers.Name(spec.optimizer)).status());
  if (spec.dtype == Dtype::kInt8 && spec.optimizer != Optimizer::kNone) {
    return Invalid("dtype int8 takes no optimizer, but it is {}: train in fp32, bf16 or fp16",
                   kOptimizers.Name(spec.optimizer));
  }
  const bool narrow = spec.dtype == Dtype::kFp16 && spec.init != Init::kZeros;
  HOTROW_RETURN_IF_ERROR(CheckConstant("init_scale", spec.init_scale,
                                       narrow ? kLargestFp16InitScale : kLargestConstant));
  HOTROW_RETURN_IF_ERROR(CheckConstant("ttl", spec.ttl, kLongestTtl));
  HOTROW_RETURN_IF_ERROR(CheckConstant("eps", spec.effective_eps(), kLargestConstant));
  if (static_cast<float>(spec.effective_eps()) == 0) {
    return Invalid("eps must be above 0 as a 32-bit float, or a zero gradient would give NaN");
  }
  for (const Constant& constant : kConstants) {
    HOTROW_RETURN_IF_ERROR(CheckConstant(constant.name, spec.*constant.field, constant.below));
  }
  return absl::OkStatus();
}

std::vector<SpecField> DescribeSpec(const TableSpec& spec) {
  const auto number = [](std::string_view name, auto value, bool in_use) {
    return SpecField{std::string(name), fmt::format("{}", value), true, in_use};
  };
  const auto uses = [&](unsigned optimizers) {
    return spec.optimizer <= Optimizer::kFtrl && (optimizers & Bit(spec.optimizer)) != 0;
  };
  std::vector<SpecField> fields = {
      number("dim", spec.dim, true),
      {"dtype", std::string(kDtypes.Name(spec.dtype))},
      {"init", std::string(kInits.Name(spec.init))},
      number("init_scale", spec.init_scale, spec.init != Init::kZeros),
      number("seed", uint64_t{spec.seed}, spec.init != Init::kZeros),
      {"optimizer", std::string(kOptimizers.Name(spec.optimizer))},
  };
  for (const Constant& constant : kConstants) {
    fields.push_back(number(constant.name, spec.*constant.field, uses(constant.used_by)));
  }
  fields.push_back(number("eps", spec.effective_eps(), uses(kAdagrads | Bit(Optimizer::kAdam))));
  fields.push_back(number("ttl", spec.ttl, true));
  return fields;
}

absl::Status SetSpecField(std::string_view name, std::string_view value, TableSpec& spec) {
  if (name == "dim") return ParseSpecNumber(name, value, spec.dim);
  if (name == "dtype") return ParseSpecEnum(kDtypes, value, spec.dtype);
  if (name == "init") return ParseSpecEnum(kInits, value, spec.init);
  if (name == "init_scale") return ParseSpecNumber(name, value, spec.init_scale);
  if (name == "seed") {
    uint64_t seed = 0;
    HOTROW_RETURN_IF_ERROR(ParseSpecNumber(name, value, seed));
    spec.seed = seed;
    return absl::OkStatus();
  }
  if (name == "optimizer") return ParseSpecEnum(kOptimizers, value, spec.optimizer);
  if (name == "ttl") return ParseSpecNumber(name, value, spec.ttl);
  if (name == "eps") return ParseSpecNumber(name, value, spec.eps.emplace());
  for (const Constant& constant : kConstants) {
    if (name == constant.name) return ParseSpecNumber(name, value, spec.*constant.field);
  }
  return Invalid("a table has no setting {}", Quote(name));
}

}  // namespace hotrow
