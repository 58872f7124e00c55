#include "cli/plan/plan_flags.h"

#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "cli/store_access.h"
#include "common/status.h"

namespace hotrow::cli {
namespace {

constexpr double kMostPlannedRows = 1e15;

struct Quantity {
  double least;
  double most;
  bool whole;
  std::string_view wanted;
};

constexpr Quantity kRowCount = {1, kMostPlannedRows, true,
                                "a number of rows, such as 500000, 20M or 1e9"};
constexpr Quantity kShare = {0, 1, false, "a share from 0 to 1, such as 0.1 or 10%"};
constexpr Quantity kCount = {1, 1e9, true, "a whole number from 1 to 1e9"};

// Whether it is like "10,000", and not like "0,5" or "0,500".
bool HasThousandsCommas(const std::string& text) {
  const std::vector<std::string> groups = absl::StrSplit(text, ',');
  return !groups[0].empty() && groups[0].size() <= 3 && groups[0][0] != '0' &&
         std::all_of(groups.begin() + 1, groups.end(), [](const std::string& group) {
           return group.size() == 3 && std::ranges::all_of(group, absl::ascii_isdigit);
         });
}

absl::StatusOr<double> ParseQuantity(const std::string& text, const Quantity& kind) {
  static const std::map<char, double> kSuffixes = {{'k', 1e3}, {'m', 1e6},  {'b', 1e9},
                                                   {'g', 1e9}, {'t', 1e12}, {'%', 0.01}};
  const bool is_large = kind.most >= 1e9;
  std::string digits = absl::AsciiStrToLower(text);
  std::erase(digits, '_');
  if (is_large && HasThousandsCommas(digits)) std::erase(digits, ',');
  double factor = 1;
  if (const auto suffix = kSuffixes.find(digits.empty() ? ' ' : digits.back());
      suffix != kSuffixes.end() && (suffix->first == '%' ? kind.most == 1 : is_large)) {
    factor = suffix->second;
    digits.pop_back();
  }
  double value = 0;
  if (absl::SimpleAtod(digits, &value)) {
    value *= factor;
    const bool is_whole = std::abs(value - std::round(value)) <= 1e-12 * value;
    if (kind.whole) value = std::round(value);
    if ((is_whole || !kind.whole) && value >= kind.least && value <= kind.most) return value;
  }
  return Invalid("{} is not {}", Quote(text), kind.wanted);
}

// Reads flags into fields, and keeps the first error.
class FlagReader {
 public:
  explicit FlagReader(const Arguments& arguments) : arguments_(arguments) {}

  template <typename Field>
  void Number(const std::string& flag, const Quantity& kind, Field& field) {
    if (arguments_.Has(flag)) Keep(flag, ParseQuantity(arguments_.One(flag), kind), field);
  }

  template <typename Field>
  void Size(const std::string& flag, Field& field) {
    if (!arguments_.Has(flag)) return;
    absl::StatusOr<uint64_t> bytes = ParseSize(arguments_.One(flag));
    if (bytes.ok() && *bytes < kMiB) {
      bytes = Invalid("{} is under 1 MiB: write it like 80GiB", Quote(arguments_.One(flag)));
    }
    Keep(flag, bytes, field);
  }

  const absl::Status& status() const { return status_; }

 private:
  template <typename Value, typename Field>
  void Keep(const std::string& flag, const absl::StatusOr<Value>& value, Field& field) {
    if (value.ok()) field = *value;
    if (!value.ok()) status_.Update(Annotate(value.status(), flag));
  }

  const Arguments& arguments_;
  absl::Status status_;
};

absl::Status SetShape(const std::string& key, const std::string& value, PlannedTable& table) {
  if (key == "dim" || key == "dtype" || key == "optimizer")
    return SetSpecField(key, value, table.spec);
  if (key != "rows") return Invalid("{} is not rows, dim, dtype or optimizer", Quote(key));
  HOTROW_ASSIGN_OR_RETURN(table.rows, ParseQuantity(value, kRowCount));
  return absl::OkStatus();
}

absl::Status ReadTable(const std::string& text, PlannedTable& table) {
  const size_t colon = text.find(':');
  table.name = text.substr(0, colon);
  if (colon == std::string::npos) return Invalid("write it like users:rows=20M,dim=64");
  HOTROW_RETURN_IF_ERROR(ValidateTableName(table.name));
  HOTROW_ASSIGN_OR_RETURN(const Pairs pairs,
                          ReadPairs(absl::StrSplit(text.substr(colon + 1), ','), false));
  for (const auto& [key, value] : pairs) HOTROW_RETURN_IF_ERROR(SetShape(key, value, table));
  if (table.rows == 0 || table.spec.dim == 0) return Invalid("it needs rows and dim");
  return ValidateTableSpec(table.spec);
}

absl::StatusOr<std::vector<PlannedTable>> ReadTables(const Arguments& arguments) {
  PlannedTable common = {.name = "table"};
  bool is_described = false;
  for (const std::string key : {"rows", "dim", "dtype", "optimizer"}) {
    const std::optional<std::string> value = arguments.Find(FlagFor(key));
    if (value) HOTROW_RETURN_IF_ERROR(Annotate(SetShape(key, *value, common), FlagFor(key)));
    is_described |= value.has_value();
  }
  std::vector<PlannedTable> tables;
  if (!arguments.Has("--table")) {
    if (!is_described) return tables;
    if (common.spec.dim == 0 || (common.rows == 0 && !arguments.Has("--trace"))) {
      return Invalid("a table needs --rows, and a --dim of at least 1");
    }
    HOTROW_RETURN_IF_ERROR(ValidateTableSpec(common.spec));
    return std::vector{common};
  }
  if (arguments.All("--table").size() > kMaxTables)
    return Invalid("a store has at most {} tables", kMaxTables);
  for (const std::string& text : arguments.All("--table")) {
    PlannedTable table = common;
    HOTROW_RETURN_IF_ERROR(Annotate(ReadTable(text, table), "--table " + Quote(text)));
    if (std::ranges::count(tables, table.name, &PlannedTable::name) != 0) {
      return Invalid("table {} is given twice", Quote(table.name));
    }
    tables.push_back(std::move(table));
  }
  return tables;
}

absl::Status ReadUse(const Arguments& arguments, Wishes& wishes) {
  const bool learns = std::ranges::any_of(wishes.tables, [](const PlannedTable& table) {
    return table.spec.optimizer != Optimizer::kNone;
  });
  const std::string use = arguments.Find("--use").value_or(learns ? "training" : "serving");
  wishes.training = use == "training";
  if (wishes.training && !learns) return Invalid("--use training needs a table with an optimizer");
  if (wishes.training || use == "serving") return absl::OkStatus();
  return Invalid("--use is {}, but must be training or serving", Quote(use));
}

absl::StatusOr<std::optional<InferenceSizing>> ReadInference(const Arguments& arguments) {
  std::optional<double> rate;
  std::optional<double> seconds;
  uint64_t least = 1;
  uint64_t most = UINT64_MAX;
  FlagReader flags(arguments);
  flags.Number("--requests-per-minute", {0, 1e12, false, "a number from 0 to 1e12"}, rate);
  flags.Number("--request-seconds", {1e-9, 1e6, false, "a number of seconds above 0, such as 0.5"},
               seconds);
  flags.Number("--min-workers", {0, 1e9, true, "a whole number from 0 to 1e9"}, least);
  flags.Number("--max-workers", kCount, most);
  HOTROW_RETURN_IF_ERROR(flags.status());
  if (least > most) return Invalid("--min-workers is {}, above --max-workers, {}", least, most);
  if (rate && seconds) return SizeInference(*rate, *seconds, least, most);
  if (rate || seconds || arguments.Has("--min-workers") || arguments.Has("--max-workers")) {
    return Invalid("inference replicas need both --requests-per-minute and --request-seconds");
  }
  return std::nullopt;
}

absl::Status CheckCombination(const Arguments& arguments, const PlanRequest& request) {
  if (request.zipf && request.trace) return Invalid("give --zipf or --trace, not both");
  if (request.hit_rate && arguments.Has("--cached"))
    return Invalid("give --cached or --hit-rate, not both");
  if (request.text_keys && !request.trace) return Invalid("--text is for a --trace");
  for (const char* flag : {"--hit-rate", "--batch", "--svg"}) {
    if (arguments.Has(flag) && !request.zipf && !request.trace)
      return Invalid("{} needs --zipf or --trace", flag);
  }
  const bool needs_tables =
      !request.inference || request.zipf || request.trace || arguments.Has("--toml");
  if (!needs_tables || !request.wishes.tables.empty()) return absl::OkStatus();
  return Invalid("describe a table with --rows and --dim, or several with --table");
}

}  // namespace

std::vector<Parameter> PlanParameters() {
  const auto option = [](const char* name, const char* value, const char* help) {
    return Parameter{Parameter::Kind::kOption, name, value, help};
  };
  return {
      option("--rows", "N", "Of a table, such as 500M"),
      option("--dim", "N", "Its values per row"),
      option("--dtype", "NAME", "fp32, fp16, bf16 or int8 (default: fp32)"),
      option("--optimizer", "NAME", "As for a table (default: none)"),
      {Parameter::Kind::kOptions, "--table", "NAME:KEY=VALUE,...",
       "One of several, as users:rows=20M,dim=64; the four flags above are its defaults"},
      option("--use", "training|serving", "(default: training if a table has an optimizer)"),
      option("--cached", "SHARE", "Of the rows, in GPU memory (default: 10%)"),
      option("--in-memory", "SHARE", "Of the rows, in the servers' memory (default: 100%)"),
      option("--headroom", "X", "Multiplies every size (default: 1.5)"),
      option("--gpu-memory", "SIZE", "That one GPU can give to the cache"),
      option("--node-memory", "SIZE", "That a node has (default: 256GiB)"),
      option("--node-ssd", "SIZE", "That a node has (default: 8TiB)"),
      option("--nodes", "N", "(default: the fewest)"),
      option("--replicas", "N", "Copies of each shard (default: 3, or as many as there are nodes)"),
      option("--zipf", "X", "Predict hit rates for keys that follow Zipf's law with this exponent"),
      option("--trace", "FILE", "Or for these keys: lines, npy or bare int64"),
      {Parameter::Kind::kSwitch, "--text", "", "The trace's lines are texts"},
      option("--batch", "N", "Keys in a lookup (default: 1024)"),
      option("--hit-rate", "SHARE", "Size the cache for this, in place of --cached"),
      option("--requests-per-minute", "N", "For the number of inference replicas"),
      option("--request-seconds", "X", "For which a request keeps one of them busy"),
      option("--min-workers", "N", "The fewest inference replicas (default: 1)"),
      option("--max-workers", "N", "The most (default: no limit)"),
      option("--svg", "FILE", "Draw hit rate against cache size"),
      option("--toml", "FILE", "Write the servers' configuration"),
      {Parameter::Kind::kSwitch, "--force", "", "Replace those files if they exist"},
      JsonParameter(),
  };
}

absl::StatusOr<PlanRequest> ReadPlanRequest(const Arguments& arguments) {
  PlanRequest request = {.trace = arguments.Find("--trace"), .text_keys = arguments.Has("--text")};
  Wishes& wishes = request.wishes;
  HOTROW_ASSIGN_OR_RETURN(wishes.tables, ReadTables(arguments));
  HOTROW_RETURN_IF_ERROR(ReadUse(arguments, wishes));
  FlagReader flags(arguments);
  flags.Number("--cached", kShare, wishes.cached);
  flags.Number("--in-memory", kShare, wishes.in_memory);
  flags.Number("--headroom", {1, 100, false, "a factor from 1 to 100"}, wishes.headroom);
  flags.Size("--gpu-memory", wishes.gpu_bytes);
  flags.Size("--node-memory", wishes.node_memory_bytes);
  flags.Size("--node-ssd", wishes.node_ssd_bytes);
  flags.Number("--nodes", kCount, wishes.nodes);
  flags.Number("--replicas", {1, 7, true, "a whole number from 1 to 7"}, wishes.replicas);
  flags.Number("--zipf", {0, 10, false, "an exponent from 0 to 10, such as 1.05"}, request.zipf);
  flags.Number("--batch", {1, 1e6, true, "a whole number from 1 to 1000000"}, request.batch);
  flags.Number("--hit-rate", kShare, request.hit_rate);
  HOTROW_RETURN_IF_ERROR(flags.status());
  HOTROW_ASSIGN_OR_RETURN(request.inference, ReadInference(arguments));
  HOTROW_RETURN_IF_ERROR(CheckCombination(arguments, request));
  return request;
}

}  // namespace hotrow::cli
