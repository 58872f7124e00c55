// word2vec's text and binary files, GloVe's and fastText's.

#include <algorithm>
#include <cstring>

#include "absl/strings/numbers.h"
#include "client/transfer/readers.h"
#include "client/transfer/row_by_row_source.h"
#include "client/transfer/text_cells.h"
#include "client/transfer/text_lines.h"
#include "common/counted.h"

namespace hotrow::transfer {
namespace {

using Words = std::vector<std::string_view>;

constexpr char kKeysOfWord2Vec[] = "the words, as text keys";

void SplitWords(std::string_view line, Words& words) {
  words.clear();
  const auto is_space = [](char c) { return c == ' ' || c == '\t'; };
  for (const char *begin = line.data(), *end = begin + line.size();;) {
    begin = std::find_if_not(begin, end, is_space);
    if (begin == end) return;
    const char* const after = std::find_if(begin, end, is_space);
    words.emplace_back(std::exchange(begin, after), after);
  }
}

// Splits the next line that is not blank. It leaves no words at the end of the file.
absl::Status NextWords(TextLines& lines, Words& words) {
  for (words.clear(); words.empty();) {
    HOTROW_ASSIGN_OR_RETURN(const std::optional<std::string_view> line, lines.Next());
    if (!line) break;
    SplitWords(*line, words);
  }
  return absl::OkStatus();
}

// The numbers that end a line. Its first word is not one, whatever it looks like.
size_t CountValues(const Words& words) {
  size_t count = 0;
  while (count + 1 < words.size() && NumberIn(words[words.size() - 1 - count])) ++count;
  return count;
}

// The line "N D".
struct Promise {
  uint64_t rows = 0;
  uint64_t dim = 0;
};

std::optional<Promise> PromiseIn(const Words& words) {
  Promise promise;
  if (words.size() != 2 || !absl::SimpleAtoi(std::string(words[0]), &promise.rows) ||
      !absl::SimpleAtoi(std::string(words[1]), &promise.dim)) {
    return std::nullopt;
  }
  return promise;
}

class WordLines final : public RowByRowSource {
 public:
  WordLines(TextLines lines, uint32_t dim, std::optional<uint64_t> promised)
      : RowByRowSource(dim), lines_(std::move(lines)), promised_(promised) {}

  double done() const override { return lines_.done(); }
  std::string keys() const override { return kKeysOfWord2Vec; }

 private:
  absl::StatusOr<std::optional<uint64_t>> ReadRow(Key& key, float* values) override {
    HOTROW_RETURN_IF_ERROR(NextWords(lines_, words_));
    if (words_.empty()) {
      if (!promised_ || promised_ == rows_) return std::nullopt;
      return Invalid("{}: the file is cut short after {}, of the {} that its first line gives",
                     lines_.Place(), Counted(rows_, "row"), *promised_);
    }
    if (promised_ == rows_++) {
      return Invalid("{}: this is a row more than the {} that the first line gives", lines_.Place(),
                     rows_ - 1);
    }
    // Some of GloVe's words have spaces. One that ended in a number would be a value too many.
    const size_t word_parts = words_.size() - std::min<size_t>(words_.size(), dim());
    if (word_parts == 0 || (word_parts > 1 && NumberIn(words_[word_parts - 1]))) {
      return Invalid("{}: the row has {}, but {} {}", lines_.Place(),
                     Counted(words_.size() - 1, "value"),
                     promised_ ? "the first line gives" : "the first has", dim());
    }
    const std::string_view last = words_[word_parts - 1];
    key = TextKey({words_[0].data(), last.data() + last.size()});
    for (size_t i = 0; i < dim(); ++i) {
      if (absl::Status status = values_.Read(words_[word_parts + i], values[i]); !status.ok()) {
        return Annotate(status, fmt::format("{}, value {}", lines_.Place(), i + 1));
      }
    }
    return lines_.number();
  }

  std::string Describe(uint64_t line) const override { return lines_.PlaceOf(line); }

  TextLines lines_;
  const std::optional<uint64_t> promised_;
  uint64_t rows_ = 0;
  Words words_;
  ValueReader values_;
};

class WordRecords final : public RowByRowSource {
 public:
  WordRecords(SharedFile file, uint64_t start, const Promise& promise)
      : RowByRowSource(promise.dim),
        file_(std::move(file)),
        promised_(promise.rows),
        offset_(start) {}

  double done() const override {
    return static_cast<double>(offset_) / static_cast<double>(file_->size());
  }
  std::string keys() const override { return kKeysOfWord2Vec; }

 private:
  static constexpr size_t kLongestWord = 64 * kKiB;

  // The bytes from the offset on: enough for any row, or all that are left.
  absl::StatusOr<std::string_view> Ahead() {
    const uint64_t left = file_->size() - offset_;
    if (offset_ + std::min(left, kLongestWord + dim() * sizeof(float)) > start_ + bytes_.size()) {
      start_ = offset_;
      bytes_.resize(std::min(left, kMiB));
      HOTROW_RETURN_IF_ERROR(file_->ReadAt(start_, bytes_.size(), bytes_.data()));
    }
    return std::string_view{bytes_}.substr(offset_ - start_);
  }

  absl::StatusOr<std::optional<uint64_t>> ReadRow(Key& key, float* values) override {
    HOTROW_ASSIGN_OR_RETURN(std::string_view ahead, Ahead());
    while (ahead.starts_with('\n') || ahead.starts_with("\r\n")) {
      ++offset_;
      HOTROW_ASSIGN_OR_RETURN(ahead, Ahead());
    }
    if (rows_ == promised_) {
      if (ahead.empty()) return std::nullopt;
      return file_->Fault(
          "should have ended at byte {}, after the {} of {} that its first line gives", offset_,
          Counted(promised_, "row"), Counted(dim(), "value"));
    }
    const size_t row_bytes = dim() * sizeof(float);
    const std::string_view word = ahead.substr(0, std::min(ahead.find(' '), kLongestWord));
    if (word.size() == kLongestWord || word.find('\n') != std::string_view::npos) {
      return file_->Fault("has no word at byte {}: it is damaged, or its rows do not have {}",
                          offset_, Counted(dim(), "value"));
    }
    if (word.size() + 1 + row_bytes > ahead.size()) {
      return file_->Fault(
          "is cut short at byte {}, after {} of the {} of {} that its first line gives",
          file_->size(), rows_, Counted(promised_, "row"), Counted(dim(), "value"));
    }
    key = TextKey(word);
    std::memcpy(values, ahead.data() + word.size() + 1, row_bytes);
    ++rows_;
    return std::exchange(offset_, offset_ + word.size() + 1 + row_bytes);
  }

  std::string Describe(uint64_t offset) const override {
    return fmt::format("{}, the row at byte {}", Quote(file_->path()), offset);
  }

  const SharedFile file_;
  const uint64_t promised_;
  uint64_t rows_ = 0;
  uint64_t offset_;
  uint64_t start_ = 0;  // Of the bytes.
  std::string bytes_;
};

// `lines` has just given the first line, and `body` is the head of the file after that line.
bool HasBinaryRows(TextLines& lines, std::string_view body, size_t dim) {
  Words words;
  if (NextWords(lines, words).ok() && CountValues(words) >= dim) return false;
  // Text with a faulty first row is still text, and should get the message of text.
  const std::string_view row = body.substr(std::min(body.find(' '), body.size()), 4 * dim + 1);
  return HasControlBytes(body) || std::ranges::any_of(row, [](uint8_t b) { return b >= 0x80; });
}

}  // namespace

bool LooksLikeWord2Vec(const SharedFile& file) {
  constexpr size_t kMostLines = 20;
  TextLines lines(file);
  size_t seen = 0;
  size_t rows = 0;
  size_t joined =
      0;  // Lines such as "17,0.5 1 2", whose first value would pass for part of a word.
  bool is_row = false;
  for (Words words; seen < kMostLines && NextWords(lines, words).ok() && !words.empty(); ++seen) {
    const std::string_view first = words[0];
    const std::string_view rest(first.data() + first.size(),
                                words.back().data() + words.back().size());
    // Tabs, and delimiters beside the numbers, are a spreadsheet's.
    const bool ends_cell = first.size() > 1 && (first.ends_with(',') || first.ends_with(';'));
    is_row = CountValues(words) > 0 && rest.find_first_of(",;\t") == std::string_view::npos &&
             (words.size() > 2 || !ends_cell);
    if (seen == 0 && is_row && PromiseIn(words)) return true;
    rows += is_row ? 1 : 0;
    const size_t delimiter = first.find_first_of(",;");
    if (delimiter != std::string_view::npos && NumberIn(first.substr(delimiter + 1))) ++joined;
  }
  if (joined == seen) return false;
  // The first line may be a title, which may end in a number, and the last may be cut short.
  return is_row || 2 * rows > seen;
}

SourceOr OpenWord2Vec(const SharedFile& file) {
  TextLines lines(file);
  Words words;
  HOTROW_RETURN_IF_ERROR(NextWords(lines, words));
  if (words.empty()) return file->Fault("has no rows");
  const std::optional<Promise> promise = PromiseIn(words);
  const uint64_t dim = promise ? promise->dim : CountValues(words);
  if (!promise && dim == 0) {
    return Invalid(
        "{}: the line is neither \"ROWS DIM\" nor a word and its values, between spaces. "
        "If it is a title, remove it",
        lines.Place());
  }
  if (dim < 1 || dim > kMaxDim) {
    return Invalid("{}: the rows have {} values, but a table's dim is from 1 to {}", lines.Place(),
                   dim, kMaxDim);
  }
  if (!promise) return std::make_unique<WordLines>(TextLines(file), dim, std::nullopt);

  const size_t body = file->head().find('\n') + 1;
  if (lines.number() == 1 && body != 0 && WideEncodingOf(file->head()) == nullptr &&
      HasBinaryRows(lines, file->head().substr(body), dim)) {
    return std::make_unique<WordRecords>(file, body, *promise);
  }
  lines = TextLines(file);
  HOTROW_RETURN_IF_ERROR(NextWords(lines, words));
  return std::make_unique<WordLines>(std::move(lines), dim, promise->rows);
}

}  // namespace hotrow::transfer
