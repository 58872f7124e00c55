#include "client/transfer/csv_records.h"

#include "client/transfer/text_cells.h"

namespace hotrow::transfer {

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
      for (size_t begin = 0, end = 0; end != std::string_view::npos; begin = end + 1) {
        end = line.find(delimiter_, begin);
        cells_.push_back(Trimmed(line.substr(begin, end - begin)));
      }
    }
    while (!cells_.empty() && cells_.back().empty()) cells_.pop_back();
  }
  return absl::OkStatus();
}

// A quote opens a cell only at its start. Such a cell may go on over further lines.
absl::Status CsvRecords::SplitQuoted(std::string_view line) {
  struct Cell {
    size_t begin = 0;
    std::optional<size_t> quoted_end;
  };
  std::vector<Cell> cells(1);
  unquoted_.clear();
  bool in_quotes = false;
  for (size_t i = 0; i < line.size() || in_quotes;) {
    if (i == line.size()) {
      HOTROW_ASSIGN_OR_RETURN(const std::optional<std::string_view> more, lines_.Next());
      if (!more || unquoted_.size() > kLongestLine) {
        return Invalid("{}: a quote is opened and never closed", lines_.PlaceOf(line_));
      }
      unquoted_ += '\n';
      line = *more;
      i = 0;
      continue;
    }
    const char c = line[i++];
    Cell& cell = cells.back();
    if (in_quotes && c == '"' && !line.substr(i).starts_with('"')) {
      in_quotes = false;
      cell.quoted_end = unquoted_.size();
    } else if (in_quotes) {
      unquoted_ += c;
      if (c == '"') ++i;
    } else if (c == delimiter_) {
      cells.push_back({unquoted_.size()});
    } else if (c == '"' && Trimmed(std::string_view{unquoted_}.substr(cell.begin)).empty()) {
      in_quotes = true;
      unquoted_.resize(cell.begin);
    } else {
      unquoted_ += c;
    }
  }
  for (size_t i = 0; i < cells.size(); ++i) {
    const size_t end = i + 1 < cells.size() ? cells[i + 1].begin : unquoted_.size();
    const std::string_view all = std::string_view{unquoted_}.substr(0, end);
    const size_t quoted_end = cells[i].quoted_end.value_or(cells[i].begin);
    // Spaces within the quotes are part of a text key.
    const bool is_wholly_quoted = cells[i].quoted_end && Trimmed(all.substr(quoted_end)).empty();
    cells_.push_back(is_wholly_quoted ? all.substr(cells[i].begin, quoted_end - cells[i].begin)
                                      : Trimmed(all.substr(cells[i].begin)));
  }
  return absl::OkStatus();
}

}  // namespace hotrow::transfer
