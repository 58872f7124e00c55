#include "common/input/csv_records.h"

#include "common/input/cells.h"

namespace hotrow {

absl::Status CsvRecords::SkipTo(uint64_t lines) {
  while (lines_.number() < lines) {
    HOTROW_ASSIGN_OR_RETURN(const std::optional<std::string_view> line, lines_.Next());
    if (!line) break;
  }
  return absl::OkStatus();
}

absl::Status CsvRecords::Next() {
  for (cells_.clear(); cells_.empty();) {
    HOTROW_ASSIGN_OR_RETURN(const std::optional<std::string_view> next, lines_.Next());
    if (!next) break;
    line_ = lines_.number();
    // Files that were joined have byte-order marks in the middle too.
    const std::string_view line = next->substr(next->starts_with(kUtf8Mark) ? kUtf8Mark.size() : 0);
    if (line.find('"') != std::string_view::npos) {
      HOTROW_RETURN_IF_ERROR(SplitQuoted(line));
    } else {
      Split(line, delimiter_);
    }
    columns_ = cells_.size();
    while (!cells_.empty() && cells_.back().empty()) cells_.pop_back();
  }
  return absl::OkStatus();
}

void CsvRecords::SplitList() {
  if (cells_.size() != 2) return;
  const std::string_view list = cells_.back();
  cells_.pop_back();
  Split(list, ",");
  columns_ = cells_.size();
}

void CsvRecords::Split(std::string_view text, std::string_view delimiter) {
  for (size_t begin = 0, end = 0; end != std::string_view::npos; begin = end + delimiter.size()) {
    end = delimiter.size() == 1 ? text.find(delimiter[0], begin) : text.find(delimiter, begin);
    cells_.push_back(Trimmed(text.substr(begin, end - begin)));
  }
}

// Only quotes around a whole cell count. Others are text, as in: "Weird Al" Yankovic
absl::Status CsvRecords::SplitQuoted(std::string_view line) {
  record_ = line;
  unquoted_.clear();
  cell_ends_.clear();
  const auto up_to_delimiter = [&](size_t begin) {
    return std::string_view{record_}.substr(begin, record_.find(delimiter_, begin) - begin);
  };
  for (size_t begin = 0; begin <= record_.size(); cell_ends_.push_back(unquoted_.size())) {
    if (Trimmed(up_to_delimiter(begin)).starts_with('"')) {
      const size_t open = record_.find('"', begin);
      HOTROW_ASSIGN_OR_RETURN(const size_t close, FindClosingQuote(open));
      if (const std::string_view after = up_to_delimiter(close + 1); Trimmed(after).empty()) {
        for (size_t i = open + 1; i < close; i += record_[i] == '"' ? 2 : 1)
          unquoted_ += record_[i];
        begin = close + 1 + after.size() + delimiter_.size();
        continue;
      }
      if (record_.find('\n', open) != std::string::npos) {
        return Invalid("{}: a quote is opened, and the next, on line {}, does not end a cell",
                       lines_.PlaceOf(line_), lines_.number());
      }
    }
    const std::string_view cell = up_to_delimiter(begin);
    unquoted_ += Trimmed(cell);
    begin += cell.size() + delimiter_.size();
  }
  size_t begin = 0;
  for (const size_t end : cell_ends_) {
    cells_.push_back(std::string_view{unquoted_}.substr(begin, end - begin));
    begin = end;
  }
  return absl::OkStatus();
}

// Two quotes in a row stand for one. Further lines are added to the record as they are needed.
absl::StatusOr<size_t> CsvRecords::FindClosingQuote(size_t open) {
  for (size_t from = open + 1;;) {
    if (const size_t quote = record_.find('"', from); quote != std::string::npos) {
      if (record_[quote + 1] != '"') return quote;
      from = quote + 2;
      continue;
    }
    HOTROW_ASSIGN_OR_RETURN(const std::optional<std::string_view> more, lines_.Next());
    if (!more || record_.size() > kLongestLine) {
      return Invalid("{}: a quote is opened and never closed", lines_.PlaceOf(line_));
    }
    from = record_.size();
    record_.append("\n").append(*more);
  }
}

}  // namespace hotrow
