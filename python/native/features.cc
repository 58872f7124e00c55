#include "python/native/features.h"

#include "python/native/arguments.h"

namespace hotrow::python {

Features::Features(const nb::list& features, bool gpu_allowed) {
  for (const nb::handle item : features) {
    const auto feature = nb::cast<nb::tuple>(item);
    const auto array = [&](size_t index) { return nb::cast<const Array*>(feature[index]); };
    features_.push_back({
        .table = tables_.emplace_back(TextOf(feature[0], "the table's name")),
        .keys = SpanOrEmpty<const Key>(array(2), gpu_allowed),
        .pooling = ChoiceOf<Pooling>(feature[1], "mode", {"none", "sum", "mean"}),
        .offsets = SpanOrEmpty<const int64_t>(array(3), gpu_allowed),
        .weights = SpanOrEmpty<const float>(array(4), gpu_allowed),
    });
  }
}

}  // namespace hotrow::python
