#include "client/transfer/row_sink.h"
#include "client/transfer/row_source.h"
#include "common/key_hash.h"
#include "common/status.h"
#include "hotrow/store.h"

namespace hotrow {

absl::StatusOr<TransferResult> Store::Export(std::string_view table, const std::string& path,
                                             const ExportOptions& options) const {
  if (path.ends_with(".gz")) {
    return Invalid("{} ends in .gz, but an export is not compressed: run gzip on it afterwards",
                   Quote(path));
  }
  const std::optional<FileFormat> format =
      options.format ? options.format : transfer::FormatOfExtension(path);
  if (!format) {
    return Invalid("{} does not end in .npy, .safetensors or .csv: name a format with --format",
                   Quote(path));
  }
  HOTROW_ASSIGN_OR_RETURN(const Table source, GetTable(table, {options.timeout}));
  HOTROW_ASSIGN_OR_RETURN(const auto sink, transfer::OpenSink(path, *format, source.dim()));
  TransferResult result = {source.info(), *format, 0, sink->keys()};
  const auto report = [&](double done) {
    return options.progress ? options.progress({false, result.rows, done}) : absl::OkStatus();
  };
  const auto add = [&](const ScanBatch& batch) {
    HOTROW_RETURN_IF_ERROR(sink->Add(batch.keys, batch.rows));
    result.rows += batch.keys.size();
    // A scan goes by the keys' hashes, which are spread evenly.
    return report(static_cast<double>(HashKey(batch.keys.back())) * 0x1p-64);
  };
  HOTROW_RETURN_IF_ERROR(source.Scan(add, {.timeout = options.timeout}));
  HOTROW_RETURN_IF_ERROR(report(1));
  HOTROW_RETURN_IF_ERROR(sink->Commit(result.rows));
  return result;
}

}  // namespace hotrow
