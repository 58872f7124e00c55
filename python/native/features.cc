#include "python/native/features.h"

#include <fmt/core.h>

#include "python/native/arguments.h"

namespace hotrow::python {
namespace {

Pooling PoolingOf(Argument mode) {
  return ChoiceOf<Pooling>(mode, "mode", {"none", "sum", "mean"});
}

// Takes the first `count` of `rest`.
template <typename Items>
Items TakeFirst(Items& rest, size_t count, std::string_view name) {
  if (count > rest.size()) RaiseInvalid(fmt::format("the lengths add up to too many {}", name));
  return std::exchange(rest, rest.subspan(count)).subspan(0, count);
}

}  // namespace

Features::Features(nb::handle features, bool gpu_allowed) {
  if (nb::isinstance<nb::tuple>(features)) {
    AddJoined(nb::borrow<nb::tuple>(features), gpu_allowed);
  } else {
    AddEach(nb::cast<nb::list>(features), gpu_allowed);
  }
}

void Features::AddEach(const nb::list& features, bool gpu_allowed) {
  for (const nb::handle item : features) {
    const auto feature = nb::cast<nb::tuple>(item);
    const auto array = [&](size_t index) { return nb::cast<const Array*>(feature[index]); };
    features_.push_back({
        .table = NameOf(feature[0], "the table's name"),
        .keys = IntegersOrEmpty<Key>(array(2), gpu_allowed),
        .pooling = PoolingOf(feature[1]),
        .offsets = OffsetArray(IntegersOrEmpty<int64_t>(array(3), gpu_allowed),
                               nb::cast<bool>(feature[5])),
        .weights = SpanOrEmpty<const float>(array(4), gpu_allowed),
    });
  }
}

void Features::AddJoined(const nb::tuple& joined, bool gpu_allowed) {
  const auto array = [&](size_t index) { return nb::cast<const Array*>(joined[index]); };
  const auto tables = nb::cast<nb::tuple>(joined[0]);
  const auto modes = nb::cast<nb::tuple>(joined[1]);
  const auto key_counts = nb::cast<nb::list>(joined[3]);
  const auto bag_counts = nb::cast<nb::list>(joined[5]);
  const size_t count = tables.size();
  if (modes.size() != count || key_counts.size() != count || bag_counts.size() != count) {
    RaiseInvalid("each feature needs a table, a mode, and its numbers of keys and of bags");
  }
  auto keys = IntegersOrEmpty<Key>(array(2), gpu_allowed);
  OffsetArray offsets(IntegersOrEmpty<int64_t>(array(4), gpu_allowed), nb::cast<bool>(joined[7]));
  auto weights = SpanOrEmpty<const float>(array(6), gpu_allowed);
  const bool has_offsets = array(4) != nullptr;
  const bool has_weights = array(6) != nullptr;

  features_.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    Feature feature = {.keys = TakeFirst(keys, nb::cast<size_t>(key_counts[i]), "keys")};
    const auto own_offsets =
        TakeFirst(offsets, has_offsets ? nb::cast<size_t>(bag_counts[i]) : 0, "offsets");
    const auto own_weights = TakeFirst(weights, has_weights ? feature.keys.size() : 0, "weights");
    if (tables[i].is_none()) continue;
    feature.table = NameOf(tables[i], "the table's name");
    feature.pooling = PoolingOf(modes[i]);
    if (feature.pooling != Pooling::kNone) feature.offsets = own_offsets;
    if (feature.pooling == Pooling::kSum) feature.weights = own_weights;
    features_.push_back(feature);
  }
  if (!keys.empty() || !offsets.empty() || !weights.empty()) {
    RaiseInvalid("the lengths add up to too few keys, offsets or weights");
  }
}

}  // namespace hotrow::python
