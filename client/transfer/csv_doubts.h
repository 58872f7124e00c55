// The ways in which a csv file could be misread without a word. Each check fails with the flag that
// settles it. `rows` are the sample's records from the first row on, and `header` may be null.

#ifndef HOTROW_CLIENT_TRANSFER_CSV_DOUBTS_H_
#define HOTROW_CLIENT_TRANSFER_CSV_DOUBTS_H_

#include <span>

#include "client/transfer/csv_sample.h"

namespace hotrow::transfer {

using RecordSpan = std::span<const SampleRecord>;

// Whether the lines before the rows may be rows, the first row a header, or the header not theirs.
absl::Status CheckWhereRowsStart(const InputFile& file, const CsvSample& sample,
                                 RecordSpan preamble, const SampleRecord* header, RecordSpan rows,
                                 bool text_keys);

// Whether another column may have the keys.
absl::Status CheckWhereKeysAre(const InputFile& file, const CsvSample& sample,
                               const SampleRecord* header, RecordSpan rows, bool text_keys);

}  // namespace hotrow::transfer

#endif  // HOTROW_CLIENT_TRANSFER_CSV_DOUBTS_H_
