#include <cmath>

#include "client/outlast_merges.h"
#include "client/transfer/altered_settings.h"
#include "client/transfer/key_census.h"
#include "client/transfer/row_source.h"
#include "common/counted.h"
#include "common/same_spec.h"
#include "common/spec_settings.h"
#include "common/status.h"
#include "common/write_checks.h"
#include "hotrow/store.h"
#include "hotrow/write_outcome.h"

namespace hotrow {
namespace transfer {
namespace {

// Says where in the file the first row is that the table cannot hold.
absl::Status CheckBlock(const RowSource& source, const TableInfo& table, const RowBlock& block) {
  const size_t dim = table.spec.dim;
  if (const std::optional<size_t> bad = FindNonFinite(block.rows)) {
    return Invalid(
        "{}: value {} is {}; only finite values can be stored", source.PlaceOf(*bad / dim),
        *bad % dim + 1,
        std::isnan(block.rows[*bad]) ? "NaN" : "infinite, or too large for a 32-bit float");
  }
  const std::optional<size_t> bad = FindUnpackable(table.spec.dtype, dim, block.rows);
  if (!bad) return absl::OkStatus();
  return Annotate(CheckValues(table, block.keys, block.rows), source.PlaceOf(*bad / dim));
}

absl::StatusOr<bool> HasRows(const Table& table, std::optional<Seconds> timeout) {
  bool has_rows = false;
  const auto stop = [&](const ScanBatch&) {
    has_rows = true;
    return absl::CancelledError();
  };
  const absl::Status status = table.Scan(stop, {.timeout = timeout});
  if (has_rows || status.ok()) return has_rows;
  return status;
}

class Importer {
 public:
  Importer(const Store& store, internal::Session& session, std::string_view name,
           const std::string& path, const ImportOptions& options)
      : store_(store), session_(session), name_(name), path_(path), options_(options) {}

  absl::StatusOr<TransferResult> Run() {
    HOTROW_RETURN_IF_ERROR(ValidateTableName(name_));
    if (options_.force && options_.mode == ImportMode::kMerge) {
      return Invalid("--force has no effect with --merge");
    }
    HOTROW_ASSIGN_OR_RETURN(result_.format,
                            options_.format ? *options_.format : DetectFormat(path_, options_));
    HOTROW_ASSIGN_OR_RETURN(source_, OpenSource(path_, result_.format, options_));
    absl::StatusOr<Table> table = store_.GetTable(name_, {options_.timeout});
    if (!table.ok() && !absl::IsNotFound(table.status())) return table.status();
    if (table.ok()) existing_ = *std::move(table);
    HOTROW_RETURN_IF_ERROR(CheckMode());
    HOTROW_ASSIGN_OR_RETURN(const TableSpec spec, ChooseSpec());
    HOTROW_RETURN_IF_ERROR(existing_ && options_.mode == ImportMode::kMerge ? Merge(spec)
                                                                            : Load(spec));
    return result_;
  }

 private:
  absl::Status CheckMode() const {
    if (!existing_ || options_.mode != ImportMode::kCreate) return absl::OkStatus();
    HOTROW_ASSIGN_OR_RETURN(const bool has_rows, HasRows(*existing_, options_.timeout));
    if (!has_rows) return absl::OkStatus();
    return Error(absl::StatusCode::kAlreadyExists,
                 "table {} has rows: add --merge to keep them, or --replace", Quote(name_));
  }

  // The spec that the settings amend.
  absl::StatusOr<TableSpec> BaseSpec() const {
    HOTROW_ASSIGN_OR_RETURN(const Init init, InitOfImports(options_.settings));
    if (!existing_) return TableSpec{.dim = source_->dim(), .init = init};
    TableSpec base = existing_->info().spec;
    if (options_.mode == ImportMode::kMerge) return base;
    if (base.init == Init::kZeros) base.seed = {};  // It has had no use for one.
    // The zeros of a table that only serves would keep one that trains from learning new keys, and
    // the other way round random rows would pass for real ones.
    TableSpec given = base;
    if (const auto name = options_.settings.find("optimizer"); name != options_.settings.end()) {
      HOTROW_RETURN_IF_ERROR(SetSpecField(name->first, name->second, given));
    }
    const bool trained = base.optimizer != Optimizer::kNone;
    const bool trains = given.optimizer != Optimizer::kNone;
    if (trains != trained && (trains ? base.init : init) == Init::kZeros) base.init = init;
    return base;
  }

  // A file with another dim is more often damaged, or the wrong one, than a change of plan.
  absl::StatusOr<TableSpec> ChooseSpec() const {
    HOTROW_ASSIGN_OR_RETURN(const TableSpec base, BaseSpec());
    const auto as_is = [](std::string_view setting) { return std::string(setting); };
    HOTROW_ASSIGN_OR_RETURN(const TableSpec spec, WithSettings(base, options_.settings, as_is));
    if (spec.dim == source_->dim()) return spec;
    const std::string fault =
        fmt::format("{} has rows of {}", Quote(path_), Counted(source_->dim(), "value"));
    if (options_.settings.contains("dim")) return Invalid("{}, but dim is {}", fault, spec.dim);
    return Invalid("{}, but table {} has dim {}. If that is to change, use --replace --dim {}",
                   fault, Quote(name_), spec.dim, source_->dim());
  }

  absl::Status Load(const TableSpec& spec) {
    const bool replace = existing_ || options_.mode == ImportMode::kReplace;
    HOTROW_ASSIGN_OR_RETURN(
        const TableLoader loader,
        store_.LoadTable(name_, spec, {replace, options_.force, options_.timeout}));
    HOTROW_RETURN_IF_ERROR(Pass(loader.info(), /*checking=*/false, [&](const RowBlock& block) {
      HOTROW_RETURN_IF_ERROR(census_.Add(block.keys));
      return loader.Add(block.keys, block.rows);
    }));
    HOTROW_RETURN_IF_ERROR(CountKeys());
    HOTROW_RETURN_IF_ERROR(CheckMode());  // Somebody may have written to an empty table meanwhile.
    HOTROW_ASSIGN_OR_RETURN(result_.table, loader.Commit());
    return absl::OkStatus();
  }

  absl::Status Merge(const TableSpec& spec) {
    if (!options_.settings.empty()) {
      const TableSpec wanted = WithAlteredSettings(spec, existing_->info());
      HOTROW_RETURN_IF_ERROR(Annotate(CheckSameSpec(existing_->info(), wanted),
                                      "a merge cannot change a table's settings"));
    }
    result_.table = existing_->info();
    HOTROW_RETURN_IF_ERROR(Pass(result_.table, /*checking=*/true, [&](const RowBlock& block) {
      HOTROW_RETURN_IF_ERROR(census_.Add(block.keys));
      return CheckBlock(*source_, result_.table, block);
    }));
    HOTROW_RETURN_IF_ERROR(CountKeys());
    HOTROW_ASSIGN_OR_RETURN(source_, OpenSource(path_, result_.format, options_));
    if (source_->dim() != spec.dim) return Invalid("{} has just been changed", Quote(path_));
    absl::Status status = Pass(result_.table, /*checking=*/false, [&](const RowBlock& block) {
      bool may_have_written = false;
      const absl::Status last = internal::OutlastMerges(session_, options_.timeout, [&] {
        absl::Status attempt = existing_->Assign(block.keys, block.rows, {options_.timeout});
        may_have_written |= OutcomeOf(attempt) == WriteOutcome::kUnknown;
        return attempt;
      });
      return may_have_written ? MarkOutcomeUnknown(last) : last;
    });
    if (status.ok() || passed_rows_ == 0) return status;
    return MarkOutcomeUnknown(
        Annotate(status, fmt::format("the merge stopped after {}, and can be run again",
                                     Counted(passed_rows_, "row"))));
  }

  absl::Status CountKeys() {
    HOTROW_ASSIGN_OR_RETURN(KeyCensus::Result keys, census_.Finish());
    // A table has each key once. Older dumps do not say that theirs are local to each rank.
    if (result_.format == FileFormat::kDynamicEmb && !keys.repeated.empty()) {
      return Invalid(
          "{} has key {} more than once, so its keys are local to each rank, or it mixes two "
          "dumps: save the rows with the table's own keys, as npy or safetensors",
          Quote(path_), keys.repeated[0]);
    }
    result_.rows = keys.distinct;
    result_.keys = source_->keys();
    result_.repeats = passed_rows_ - keys.distinct;
    result_.repeated_keys = std::move(keys.repeated);
    return absl::OkStatus();
  }

  // Hands all of the source's rows to `take`, and counts them.
  absl::Status Pass(const TableInfo& table, bool checking,
                    absl::FunctionRef<absl::Status(const RowBlock&)> take) {
    passed_rows_ = 0;
    for (RowBlock block;;) {
      HOTROW_RETURN_IF_ERROR(source_->Next(block));
      const bool is_over = block.keys.empty();
      // A write checks its values anyway, so the place of a bad one is only sought afterwards.
      if (absl::Status status = is_over ? absl::OkStatus() : take(block); !status.ok()) {
        HOTROW_RETURN_IF_ERROR(CheckBlock(*source_, table, block));
        return status;
      }
      passed_rows_ += block.keys.size();
      if (options_.progress) {
        HOTROW_RETURN_IF_ERROR(
            options_.progress({checking, passed_rows_, is_over ? 1 : source_->done()}));
      }
      if (is_over) return absl::OkStatus();
    }
  }

  const Store& store_;
  internal::Session& session_;
  const std::string_view name_;
  const std::string& path_;
  const ImportOptions& options_;
  std::unique_ptr<RowSource> source_;
  std::optional<Table> existing_;
  KeyCensus census_;
  uint64_t passed_rows_ = 0;
  TransferResult result_;
};

}  // namespace
}  // namespace transfer

// Random rows are for training to start from. Among imported rows they would pass for real ones.
absl::StatusOr<Init> InitOfImports(const std::map<std::string, std::string>& settings) {
  TableSpec spec;
  for (const auto& [name, value] : settings)
    HOTROW_RETURN_IF_ERROR(SetSpecField(name, value, spec));
  const bool is_chosen =
      settings.contains("init") || settings.contains("init_scale") || settings.contains("seed");
  return is_chosen || spec.optimizer != Optimizer::kNone ? spec.init : Init::kZeros;
}

absl::StatusOr<TransferResult> Store::Import(std::string_view table, const std::string& path,
                                             const ImportOptions& options) const {
  return transfer::Importer(*this, *session_, table, path, options).Run();
}

}  // namespace hotrow
