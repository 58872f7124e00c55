#include "client/checkpoint/manifest.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "common/status.h"

namespace hotrow::internal {
namespace {

constexpr uint32_t kManifestFormat = 2;
constexpr uint32_t kMostManifestPages = 1024;
constexpr std::array<char, 8> kManifestMagic = {'h', 'o', 't', 'r', 'o', 'w', 'C', 'K'};

struct ManifestPageHeader {
  std::array<char, 8> magic = kManifestMagic;
  uint32_t format = kManifestFormat;
  uint32_t page = 0;
  uint64_t pages = 0;
  uint64_t draft = 0;
};

void AppendCount(size_t count, std::string& out) { out += BytesOf(static_cast<uint32_t>(count)); }

void AppendText(std::string_view text, std::string& out) {
  AppendCount(text.size(), out);
  out += text;
}

bool ReadText(Decoder& in, std::string& text) {
  uint32_t size = 0;
  std::span<const char> bytes;
  if (!in.Read(size) || !in.View(size, bytes)) return false;
  text.assign(bytes.begin(), bytes.end());
  return true;
}

// A count, and then as many items.
bool ReadEach(Decoder& in, size_t most, absl::FunctionRef<bool()> read_item) {
  uint32_t count = 0;
  if (!in.Read(count) || count > most) return false;
  for (uint32_t i = 0; i < count; ++i) {
    if (!read_item()) return false;
  }
  return true;
}

void AppendPairs(const std::map<std::string, std::string>& pairs, std::string& out) {
  AppendCount(pairs.size(), out);
  for (const auto& [key, value] : pairs) {
    AppendText(key, out);
    AppendText(value, out);
  }
}

bool ReadPairs(Decoder& in, std::map<std::string, std::string>& pairs) {
  return ReadEach(in, kMaxCheckpointMetadataBytes, [&] {
    std::string key;
    return ReadText(in, key) && ReadText(in, pairs[key]);
  });
}

bool ReadSavedTable(Decoder& in, CheckpointTable& table) {
  std::map<std::string, std::string> spec;
  if (!ReadText(in, table.name) || !ReadPairs(in, spec) || !in.Read(table.rows)) return false;
  for (const auto& [field, value] : spec) {
    if (!SetSpecField(field, value, table.spec).ok()) return false;
  }
  return ValidateTableName(table.name).ok() && ValidateTableSpec(table.spec).ok();
}

bool ReadPieces(Decoder& in, const CheckpointTable& table, std::vector<CheckpointPiece>& pieces) {
  uint64_t rows = 0;
  const auto read_piece = [&] {
    if (!pieces.empty() && pieces.back().last_hash == UINT64_MAX) return false;
    CheckpointPiece piece = {pieces.empty() ? 0 : pieces.back().last_hash + 1};
    if (!in.Read(piece.last_hash) || piece.last_hash < piece.first_hash || !in.Read(piece.rows) ||
        !ReadEach(in, kMaxPieceFiles, [&] { return in.Read(piece.files.emplace_back()); })) {
      return false;
    }
    rows += piece.rows;
    pieces.push_back(std::move(piece));
    return true;
  };
  return ReadEach(in, SIZE_MAX, read_piece) && !pieces.empty() &&
         pieces.back().last_hash == UINT64_MAX && rows == table.rows;
}

void AppendHead(const CheckpointInfo& info, std::string& out) {
  const int64_t created_us =
      std::chrono::floor<std::chrono::microseconds>(info.created.time_since_epoch()).count();
  out += BytesOf(created_us);
  out += BytesOf(info.bytes);
  out += BytesOf(info.written_bytes);
  AppendPairs(info.metadata, out);
  AppendCount(info.tables.size(), out);
  for (const CheckpointTable& table : info.tables) {
    std::map<std::string, std::string> spec;
    for (const SpecField& field : DescribeSpec(table.spec)) {
      if (field.in_use) spec[field.name] = field.value;
    }
    AppendText(table.name, out);
    AppendPairs(spec, out);
    out += BytesOf(table.rows);
  }
}

bool ReadHead(Decoder& in, CheckpointInfo& info) {
  constexpr uint64_t kLatestUs = uint64_t{1} << 53;  // A clock of nanoseconds holds it.
  uint64_t created_us = 0;
  if (!in.Read(created_us) || created_us > kLatestUs) return false;
  info.created = std::chrono::system_clock::time_point(std::chrono::microseconds(created_us));
  const auto read_table = [&] {
    CheckpointTable table;
    if (!ReadSavedTable(in, table)) return false;
    if (!info.tables.empty() && info.tables.back().name >= table.name) return false;
    info.tables.push_back(std::move(table));
    return true;
  };
  return in.Read(info.bytes) && in.Read(info.written_bytes) && ReadPairs(in, info.metadata) &&
         ReadEach(in, kMaxTables, read_table);
}

void AppendTexts(const std::vector<std::string>& texts, std::string& out) {
  AppendCount(texts.size(), out);
  for (const std::string& text : texts) AppendText(text, out);
}

bool ReadTexts(Decoder& in, std::vector<std::string>& texts) {
  return ReadEach(in, SIZE_MAX, [&] { return ReadText(in, texts.emplace_back()); });
}

void AppendUnfinishedJobs(const CheckpointInfo& info, std::string& out) {
  for (const CheckpointTable& table : info.tables) AppendText(table.unfinished_job, out);
}

bool ReadUnfinishedJobs(Decoder& in, CheckpointInfo& info) {
  return std::ranges::all_of(
      info.tables, [&](CheckpointTable& table) { return ReadText(in, table.unfinished_job); });
}

void AppendModel(const ModelRecord& model, std::string& out) {
  AppendText(model.name, out);
  out += BytesOf(model.live);
  out += BytesOf(model.last_number);
  AppendCount(model.versions.size(), out);
  for (const ModelRecord::Version& version : model.versions) {
    out += BytesOf(version.number);
    out += BytesOf(version.published_ms);
    std::map<std::string, std::string> tables;
    for (const auto& [role, table] : version.tables) tables[role] = table.name;
    AppendPairs(tables, out);
    AppendPairs(version.metadata, out);
  }
}

// The store that it is restored into checks the rest.
bool ReadModel(Decoder& in, ModelRecord& model) {
  const auto read_version = [&] {
    ModelRecord::Version& version = model.versions.emplace_back();
    std::map<std::string, std::string> tables;
    if (!in.Read(version.number) || !in.Read(version.published_ms) || !ReadPairs(in, tables))
      return false;
    for (const auto& [role, table] : tables) version.tables[role] = {table};
    return ReadPairs(in, version.metadata);
  };
  return ReadText(in, model.name) && ValidateCatalogName("a model", model.name).ok() &&
         in.Read(model.live) && in.Read(model.last_number) &&
         ReadEach(in, kMaxModelsBytes, read_version);
}

// What format 2 has after the end of format 1.
void AppendTail(const Manifest& manifest, std::string& out) {
  out += BytesOf(manifest.clock_ms);
  AppendUnfinishedJobs(manifest.info, out);
  AppendCount(manifest.declared.size(), out);
  for (const auto& [table, declared] : manifest.declared) {
    AppendText(table, out);
    for (const AlterableSetting& setting : kAlterableSettings) {
      out += BytesOf(std::bit_cast<uint64_t>((declared.*setting.change).value_or(NAN)));
    }
  }
  AppendCount(manifest.models.size(), out);
  for (const ModelRecord& model : manifest.models) AppendModel(model, out);
}

bool ReadTail(Decoder& in, Manifest& manifest) {
  const auto read_declared = [&] {
    std::string table;
    if (!ReadText(in, table)) return false;
    for (const AlterableSetting& setting : kAlterableSettings) {
      double value = 0;
      if (!in.Read(value)) return false;
      if (!std::isnan(value)) manifest.declared[table].*setting.change = value;
    }
    return true;
  };
  const auto read_model = [&] {
    if (!ReadModel(in, manifest.models.emplace_back())) return false;
    manifest.info.models.push_back(manifest.models.back().name);
    return true;
  };
  return in.Read(manifest.clock_ms) && ReadUnfinishedJobs(in, manifest.info) &&
         ReadEach(in, kMaxTables, read_declared) && ReadEach(in, kMaxModelsBytes, read_model);
}

}  // namespace

void AppendSummary(const CheckpointInfo& info, std::string& out) {
  AppendHead(info, out);
  AppendUnfinishedJobs(info, out);
  AppendTexts(info.models, out);
  AppendTexts(info.deleted, out);
}

bool ReadSummary(Decoder& in, CheckpointInfo& info) {
  return ReadHead(in, info) && ReadUnfinishedJobs(in, info) && ReadTexts(in, info.models) &&
         ReadTexts(in, info.deleted);
}

std::vector<std::string> EncodeManifest(uint64_t draft, Manifest& manifest) {
  std::string body;
  AppendHead(manifest.info, body);
  for (const std::vector<CheckpointPiece>& pieces : manifest.pieces) {
    AppendCount(pieces.size(), body);
    for (const CheckpointPiece& piece : pieces) {
      body += BytesOf(piece.last_hash);
      body += BytesOf(piece.rows);
      AppendCount(piece.files.size(), body);
      AppendArray<PieceFile>(piece.files, body);
    }
  }
  body += BytesOf(uint32_t{manifest.is_of_whole_store});
  // Workers that have not been upgraded yet can read those that need no tail.
  const bool has_tail = manifest.clock_ms != 0 || !manifest.info.exact() ||
                        !manifest.declared.empty() || !manifest.models.empty();
  if (has_tail) AppendTail(manifest, body);
  constexpr size_t kRoom = kManifestPageBytes - sizeof(ManifestPageHeader);
  ManifestPageHeader header = {.format = has_tail ? kManifestFormat : 1,
                               .pages = (body.size() + kRoom - 1) / kRoom,
                               .draft = draft};
  std::vector<std::string> pages;
  for (; header.page < header.pages; ++header.page) {
    pages.push_back(std::string(BytesOf(header)) + body.substr(header.page * kRoom, kRoom));
  }
  manifest.info.bytes += body.size();
  manifest.info.written_bytes += body.size();
  return pages;
}

absl::StatusOr<Manifest> DecodeManifest(
    std::string_view name,
    absl::FunctionRef<absl::StatusOr<std::string>(uint32_t page)> read_page) {
  const auto damaged = [&](std::string_view how) {
    return Error(absl::StatusCode::kDataLoss, "the MANIFEST of checkpoint {} is damaged: {}",
                 Quote(name), how);
  };
  std::string body;
  ManifestPageHeader first = {.pages = 1};
  for (uint32_t page = 0; page < first.pages; ++page) {
    HOTROW_ASSIGN_OR_RETURN(const std::string bytes, read_page(page));
    ManifestPageHeader header;
    const bool is_ours = Decoder(bytes).Read(header) && header.magic == kManifestMagic;
    if (is_ours && header.format > kManifestFormat) {
      return Error(absl::StatusCode::kFailedPrecondition,
                   "checkpoint {} is from a newer version of hotrow: it has format {}, and this "
                   "release reads up to {}; upgrade hotrow",
                   Quote(name), header.format, kManifestFormat);
    }
    if (page == 0) first = header;
    if (!is_ours || header.page != page || header.draft != first.draft ||
        header.pages > kMostManifestPages) {
      return damaged(fmt::format("its page {} is not one of its own", page));
    }
    body.append(bytes, sizeof header);
  }
  Manifest manifest = {{.name = std::string(name)}};
  Decoder in(body);
  if (!ReadHead(in, manifest.info)) return damaged("its list of tables is not valid");
  for (const CheckpointTable& table : manifest.info.tables) {
    if (ReadPieces(in, table, manifest.pieces.emplace_back())) continue;
    return damaged(fmt::format("its files of table {} are not valid", Quote(table.name)));
  }
  uint32_t is_of_whole_store = 0;
  if (!in.Read(is_of_whole_store)) return damaged("it is cut short");
  manifest.is_of_whole_store = is_of_whole_store != 0;
  if (first.format > 1 && !ReadTail(in, manifest))
    return damaged("its jobs or models are not valid");
  if (!in.done()) return damaged("it goes on after its end");
  manifest.info.bytes += body.size();
  manifest.info.written_bytes += body.size();
  return manifest;
}

}  // namespace hotrow::internal
