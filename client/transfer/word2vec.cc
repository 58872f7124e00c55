// word2vec's text and binary files, GloVe's and fastText's.

#include <algorithm>
#include <cstring>

#include "absl/strings/numbers.h"
#include "client/transfer/readers.h"
#include "client/transfer/row_by_row_source.h"
#include "client/transfer/text_cells.h"
#include "common/counted.h"
#include "common/input/text_lines.h"

namespace hotrow::transfer {
namespace {

using Words = std::vector<std::string_view>;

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

// Makes keys of the words. These files hold ids as often as words, and do not say which.
class WordSource : public RowByRowSource {
 public:
  std::string keys() const final {
    if (keys_.text_keys()) return "the words, as text keys";
    return fmt::format("the words, as integer keys{}", has_sentence_end_ ? ", without </s>" : "");
  }

 protected:
  WordSource(SharedFile file, uint32_t dim, const ImportOptions& options)
      : RowByRowSource(dim),
        file_(std::move(file)),
        keys_(!options.integer_keys, options),
        is_settled_(options.text_keys || options.integer_keys) {}

  const InputFile& file() const { return *file_; }

 private:
  static constexpr size_t kSampledWords = 1000;
  // word2vec itself adds this word to every vocabulary.
  static constexpr std::string_view kSentenceEnd = "</s>";

  // As ReadRow. The word lasts until the next call.
  virtual absl::StatusOr<std::optional<uint64_t>> ReadWord(std::string_view& word,
                                                           float* values) = 0;

  absl::StatusOr<std::optional<uint64_t>> ReadRow(Key& key, float* values) final {
    for (std::string_view word;;) {
      HOTROW_ASSIGN_OR_RETURN(const std::optional<uint64_t> place, ReadWord(word, values));
      if (!is_settled_) HOTROW_RETURN_IF_ERROR(place ? Sample(word) : Settle());
      if (!place) return std::nullopt;
      if (!keys_.text_keys() && word == kSentenceEnd) {
        has_sentence_end_ = true;
        continue;
      }
      const absl::StatusOr<Key> read = keys_.Read(word);
      if (!read.ok()) return Annotate(read.status(), Describe(*place));
      key = *read;
      return place;
    }
  }

  absl::Status Sample(std::string_view word) {
    if (word == kSentenceEnd) return absl::OkStatus();
    if (StartsLikeANumber(word) && NumberIn(word) && ++numbers_ == 1) first_number_ = word;
    return ++sampled_ < kSampledWords ? absl::OkStatus() : Settle();
  }

  absl::Status Settle() {
    is_settled_ = true;
    if (2 * numbers_ <= sampled_) return absl::OkStatus();
    return file_->Fault(
        "has numbers such as {} where the words go: add --integer-keys if they are the keys, or "
        "--text to hash them as text keys. Rows without keys can be imported as npy",
        Quote(first_number_));
  }

  const SharedFile file_;
  const KeyReader keys_;
  bool is_settled_;
  size_t sampled_ = 0;
  size_t numbers_ = 0;
  std::string first_number_;
  bool has_sentence_end_ = false;
};

class WordLines final : public WordSource {
 public:
  // With `promised`, the first line is "N D".
  WordLines(const SharedFile& file, uint32_t dim, std::optional<uint64_t> promised,
            const ImportOptions& options)
      : WordSource(file, dim, options), lines_(file, options.encoding), promised_(promised) {}

  double done() const override { return lines_.done(); }

 private:
  absl::StatusOr<std::optional<uint64_t>> ReadWord(std::string_view& word, float* values) override {
    if (promised_ && lines_.number() == 0) HOTROW_RETURN_IF_ERROR(NextWords(lines_, words_));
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
    word = {words_[0].data(), last.data() + last.size()};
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

class WordRecords final : public WordSource {
 public:
  // The rows begin at `start`, which is within the file's head.
  WordRecords(const SharedFile& file, size_t start, const Promise& promise,
              const ImportOptions& options)
      : WordSource(file, promise.dim, options),
        bytes_(file),
        start_(start),
        promised_(promise.rows) {}

  double done() const override { return bytes_.done(); }

 private:
  static constexpr size_t kLongestWord = 64 * kKiB;

  absl::StatusOr<std::optional<uint64_t>> ReadWord(std::string_view& word, float* values) override {
    const size_t row_bytes = dim() * sizeof(float);
    std::string_view ahead;
    for (size_t skipped = std::exchange(start_, 0);; skipped = 1) {
      HOTROW_ASSIGN_OR_RETURN(ahead, bytes_.Peek(skipped + kLongestWord + row_bytes));
      skipped = std::min(skipped, ahead.size());
      ahead.remove_prefix(skipped);
      bytes_.Skip(skipped);
      if (!ahead.starts_with('\n') && !ahead.starts_with("\r\n")) break;
    }
    const uint64_t offset = bytes_.offset();
    if (rows_ == promised_) {
      if (ahead.empty()) return std::nullopt;
      return file().Fault(
          "should have ended at byte {}, after the {} of {} that its first line gives", offset,
          Counted(promised_, "row"), Counted(dim(), "value"));
    }
    word = ahead.substr(0, std::min(ahead.find(' '), kLongestWord));
    if (word.size() == kLongestWord || word.find('\n') != std::string_view::npos) {
      return file().Fault("has no word at byte {}: it is damaged, or its rows do not have {}",
                          offset, Counted(dim(), "value"));
    }
    if (word.size() + 1 + row_bytes > ahead.size()) {
      return file().Fault(
          "is cut short at byte {}, after {} of the {} of {} that its first line gives",
          offset + ahead.size(), rows_, Counted(promised_, "row"), Counted(dim(), "value"));
    }
    std::memcpy(values, ahead.data() + word.size() + 1, row_bytes);
    ++rows_;
    bytes_.Skip(word.size() + 1 + row_bytes);
    return offset;
  }

  std::string Describe(uint64_t offset) const override {
    return fmt::format("{}, the row at byte {}", Quote(file().path()), offset);
  }

  ByteStream bytes_;
  size_t start_;
  const uint64_t promised_;
  uint64_t rows_ = 0;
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

bool LooksLikeWord2Vec(const SharedFile& file, const ImportOptions& options) {
  constexpr size_t kMostLines = 20;
  TextLines lines(file, options.encoding);
  size_t seen = 0;
  size_t rows = 0;
  // Lines such as "17,0.5 1 2", whose first value would pass for part of a word.
  size_t joined = 0;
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

SourceOr OpenWord2Vec(const SharedFile& file, const ImportOptions& options) {
  TextLines lines(file, options.encoding);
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
  if (!promise) {
    if (dim == 1 && words.back().find(',') != std::string_view::npos && GivenDim(options) != 1) {
      return Invalid(
          "{}: {} may be one value or two: add --dim 1 for a decimal comma, or put a space between "
          "the values",
          lines.Place(), Quote(words.back()));
    }
    return std::make_unique<WordLines>(file, dim, std::nullopt, options);
  }
  // Before binary rows the first line is plain ASCII.
  const std::string_view head = file->head();
  const size_t body = head.find('\n') + 1;
  if (lines.number() != 1 || body == 0 || head.find_first_not_of("0123456789 \t\r") != body - 1 ||
      !HasBinaryRows(lines, head.substr(body), dim)) {
    return std::make_unique<WordLines>(file, dim, promise->rows, options);
  }
  if (!options.encoding.empty() && options.encoding != kAnyBytes) {
    return file->Fault("is binary, so --encoding has no effect: its words are hashed as they are");
  }
  // word2vec cuts long words short, even within a character.
  ImportOptions as_they_are = options;
  as_they_are.encoding = kAnyBytes;
  return std::make_unique<WordRecords>(file, body, *promise, as_they_are);
}

}  // namespace hotrow::transfer
