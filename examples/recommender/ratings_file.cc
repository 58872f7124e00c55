#include "examples/recommender/ratings_file.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <optional>
#include <tuple>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "common/input/cells.h"
#include "common/input/csv_records.h"
#include "common/status.h"

namespace recommender {
namespace {

using hotrow::CsvRecords;
using hotrow::Invalid;
using hotrow::NumberIn;
using hotrow::Quote;
using hotrow::SharedFile;
using hotrow::TextLines;

constexpr std::array<std::string_view, 4> kSeparators = {"::", "\t", ";", ","};
constexpr size_t kFewestRatings = 5;
constexpr size_t kMostTitleLines = 20;
constexpr double kLargestRating = 1e6;

bool IsDigits(std::string_view text) {
  return !text.empty() && std::all_of(text.begin(), text.end(), absl::ascii_isdigit);
}

struct Record {
  size_t line = 0;
  std::vector<std::string> fields;  // Without spaces around them, even within quotes.
};

// Nothing at the end of the file.
absl::StatusOr<std::optional<Record>> NextRecord(CsvRecords& records) {
  constexpr char kZeroWidthSpace[] = "\xe2\x80\x8b";
  HOTROW_RETURN_IF_ERROR(records.Next());
  if (records.cells().empty()) return std::nullopt;
  Record record = {records.line()};
  for (const std::string_view cell : records.cells()) {
    const std::string visible = absl::StrReplaceAll(std::string(cell), {{kZeroWidthSpace, ""}});
    record.fields.emplace_back(hotrow::Trimmed(visible));
  }
  record.fields.resize(records.columns());
  return record;
}

bool HasRating(const Record& record) {
  return record.fields.size() >= 3 && NumberIn(record.fields[2]).has_value();
}

// The number of fields, less the empty ones at the end.
size_t WidthOf(const Record& record) {
  size_t width = record.fields.size();
  while (width > 0 && record.fields[width - 1].empty()) --width;
  return width;
}

bool IsOneOf(const std::string& text, std::initializer_list<const char*> words) {
  return std::any_of(words.begin(), words.end(),
                     [&](const char* word) { return absl::EqualsIgnoreCase(text, word); });
}

bool NamesRating(const std::string& name) {
  return IsOneOf(name, {"rating", "ratings", "score", "stars"});
}

// The separator that finds the most ratings at the start of the file; of equals, the one that finds
// them earliest in their lines.
std::string_view GuessSeparator(const SharedFile& file, const std::string& encoding) {
  const auto fit = [&](std::string_view separator) {
    int64_t ratings = 0;
    int64_t wide_records = 0;
    int64_t id_bytes = 0;
    CsvRecords records(TextLines(file, encoding), separator);
    for (int seen = 0; seen < 100; ++seen) {
      const std::optional<Record> record = NextRecord(records).value_or(std::nullopt);
      if (!record) break;
      wide_records += record->fields.size() >= 3 ? 1 : 0;
      if (!HasRating(*record)) continue;
      ++ratings;
      id_bytes += record->fields[0].size() + record->fields[1].size();
    }
    return std::tuple(ratings, -id_bytes, wide_records);
  };
  return *std::max_element(kSeparators.begin(), kSeparators.end(),
                           [&](std::string_view a, std::string_view b) { return fit(a) < fit(b); });
}

// Spreadsheets name the separator in a first line such as "sep=;".
std::optional<std::string_view> DeclaredSeparator(std::string_view line) {
  if (line.size() > 2 && line.starts_with('"') && line.ends_with('"')) {
    line = line.substr(1, line.size() - 2);
  }
  if (!line.starts_with("sep=") || line.size() == 4) return std::nullopt;
  return line.substr(4).starts_with("::") ? "::" : line.substr(4, 1);
}

// Whether a line without a rating, above the first that has one, is a title or a header rather
// than a rating gone wrong.
bool IsHeading(const Record& record) {
  const std::vector<std::string>& fields = record.fields;
  if (WidthOf(record) == 1) return true;
  if (IsDigits(fields[0])) return false;
  if (WidthOf(record) == 2) return fields.size() == 2 || fields[0].ends_with(':');
  const bool worded = std::any_of(fields[2].begin(), fields[2].end(),
                                  [](char c) { return absl::ascii_isalpha(c) || (c & 0x80) != 0; });
  return worded && !fields[2].starts_with('#') && !IsDigits(fields[1]) &&
         !hotrow::IsMissing(fields[2]);
}

absl::Status CheckColumnOrder(const Record& header) {
  const std::vector<std::string>& names = header.fields;
  const auto mentions = [&](size_t column, const char* word) {
    return absl::StrContains(absl::AsciiStrToLower(names[column]), word);
  };
  const bool rating_elsewhere = !NamesRating(names[2]) && !mentions(2, "rating") &&
                                std::any_of(names.begin(), names.end(), NamesRating);
  if (!rating_elsewhere && !names[0].empty() && (mentions(0, "user") || !mentions(1, "user"))) {
    return absl::OkStatus();
  }
  return Invalid("line {}: the columns are {}, but the first three must be user, item and rating",
                 header.line, Quote(absl::StrJoin(names, ", ")));
}

absl::StatusOr<hotrow::Key> ReadId(const Record& record, size_t column, std::string_view what) {
  const std::string& id = record.fields[column];
  if (id.empty()) return Invalid("line {}: the {} is empty", record.line, what);
  if (id.find("E+") != std::string::npos && NumberIn(id)) {
    return Invalid(
        "line {}: the {} is {}, an id that a spreadsheet has rounded: export the column as text",
        record.line, what, Quote(id));
  }
  // Data frames write whole numbers as "7.0" once a column has become floating-point.
  const std::string_view text = id;
  const std::string_view whole = text.substr(0, text.size() - 2);
  return hotrow::TextKey(id.ends_with(".0") && IsDigits(whole) ? whole : text);
}

// Takes the records of a file in order. What only the whole file can settle waits for Finish.
class RatingsParser {
 public:
  absl::Status Add(const Record& record) {
    if (WidthOf(record) == 0) return absl::OkStatus();
    if (!HasRating(record) && Skips(record)) {
      file_.skipped_lines.push_back(record.line);
      return absl::OkStatus();
    }
    if (record.fields.size() < 3) {
      return Invalid("line {}: {} is not a user, an item and a rating", record.line,
                     Quote(absl::StrJoin(record.fields, " ")));
    }
    if (file_.ratings.empty() && header_) HOTROW_RETURN_IF_ERROR(CheckColumnOrder(*header_));
    Rating rating;
    HOTROW_ASSIGN_OR_RETURN(rating.user, ReadId(record, 0, "user"));
    HOTROW_ASSIGN_OR_RETURN(rating.item, ReadId(record, 1, "item"));
    HOTROW_ASSIGN_OR_RETURN(rating.value, ReadValue(record));
    file_.ratings.push_back(rating);
    NoteShape(record);
    return absl::OkStatus();
  }

  absl::StatusOr<RatingsFile> Finish() && {
    if (widest_ && WidthOf(*widest_) > (header_ ? header_->fields.size() : fewest_fields_)) {
      return Invalid(
          "line {} has more fields than {}, so its rating is unclear: put quotes around a field "
          "that holds the separator",
          widest_->line, header_ ? "the header" : "other lines");
    }
    if (comma_ && point_) {
      return Invalid("line {} has the rating {} and line {} has {}: use one decimal mark",
                     comma_->line, Quote(comma_->fields[2]), point_->line,
                     Quote(point_->fields[2]));
    }
    if (comma_ && !comma_is_decimal_) {
      return Invalid(
          "line {}: the comma in {} may mark decimals or thousands: write a point or leave it out",
          comma_->line, Quote(comma_->fields[2]));
    }
    if (commented_ && !every_user_has_hash_) {
      return Invalid("line {} may be a comment or a rating by {}: delete the line or its #",
                     commented_->line, Quote(commented_->fields[0]));
    }
    if (file_.ratings.empty()) {
      return Invalid(
          "it has no ratings: a line needs a user, an item and a number, separated by \"::\", "
          "commas, semicolons or tabs");
    }
    if (file_.ratings.size() < kFewestRatings) {
      return Invalid("every fifth rating is held out, so it needs at least {}, but it has {}",
                     kFewestRatings, file_.ratings.size());
    }
    return std::move(file_);
  }

 private:
  bool Skips(const Record& record) {
    if (record.fields[0].starts_with('#') || record.fields[0].starts_with("```")) return true;
    const bool header_is_certain = header_ && NamesRating(header_->fields[2]);
    if (!file_.ratings.empty() || header_is_certain)
      return header_ && record.fields == header_->fields;
    if (!IsHeading(record)) return false;
    if (WidthOf(record) < 3) return true;
    header_ = record;
    return ++headers_ <= kMostTitleLines;
  }

  absl::StatusOr<float> ReadValue(const Record& record) {
    const std::string& text = record.fields[2];
    const std::optional<double> value = NumberIn(text);
    if (!value || std::isnan(*value)) {
      return Invalid("line {}: the rating is {}, which is not a number: correct or delete the line",
                     record.line, Quote(text));
    }
    if (std::abs(*value) > kLargestRating) {
      return Invalid("line {}: the rating is {}, beyond the limit of {}: is it the third column?",
                     record.line, Quote(text), kLargestRating);
    }
    if (!point_ && text.find('.') != std::string::npos) point_ = record;
    if (const size_t comma = text.find(','); comma != std::string::npos) {
      if (!comma_) comma_ = record;
      comma_is_decimal_ |= text.size() - comma != 4 || std::abs(*value) < 1;
    }
    return static_cast<float>(*value);
  }

  void NoteShape(const Record& record) {
    fewest_fields_ = std::min(fewest_fields_, record.fields.size());
    // A small number after the rating may be its decimals, or the rating itself after an id that
    // holds the separator.
    if (WidthOf(record) > (widest_ ? WidthOf(*widest_) : 3)) {
      const std::optional<double> next = NumberIn(record.fields[3]);
      if (next && std::abs(*next) < 1000) widest_ = record;
    }
    const bool has_hash = record.fields[0].starts_with('#');
    if (has_hash && !commented_) commented_ = record;
    every_user_has_hash_ &= has_hash;
  }

  RatingsFile file_;
  size_t headers_ = 0;
  std::optional<Record> header_;  // The last one above the ratings.

  // The first record of each doubtful kind, and what would settle the doubt.
  std::optional<Record> widest_;
  size_t fewest_fields_ = std::numeric_limits<size_t>::max();
  std::optional<Record> point_;
  std::optional<Record> comma_;
  bool comma_is_decimal_ = false;
  std::optional<Record> commented_;
  bool every_user_has_hash_ = true;
};

}  // namespace

absl::StatusOr<RatingsFile> ReadRatingsFile(const std::string& path, const std::string& encoding) {
  HOTROW_ASSIGN_OR_RETURN(const SharedFile file, hotrow::InputFile::Open(path));
  HOTROW_RETURN_IF_ERROR(file->RefuseForeign("csv"));
  TextLines lines(file, encoding);
  HOTROW_ASSIGN_OR_RETURN(const std::optional<std::string_view> first, lines.Next());
  const std::optional<std::string_view> declared = DeclaredSeparator(first.value_or(""));
  CsvRecords records(TextLines(file, encoding),
                     declared ? *declared : GuessSeparator(file, encoding));
  HOTROW_RETURN_IF_ERROR(records.SkipTo(declared ? 1 : 0));
  RatingsParser parser;
  for (;;) {
    HOTROW_ASSIGN_OR_RETURN(const std::optional<Record> record, NextRecord(records));
    if (!record) break;
    HOTROW_RETURN_IF_ERROR(hotrow::Annotate(parser.Add(*record), Quote(path)));
  }
  absl::StatusOr<RatingsFile> ratings = std::move(parser).Finish();
  if (!ratings.ok()) return hotrow::Annotate(ratings.status(), Quote(path));
  return ratings;
}

}  // namespace recommender
