#ifndef HOTROW_PYTHON_NATIVE_FEATURES_H_
#define HOTROW_PYTHON_NATIVE_FEATURES_H_

#include <deque>
#include <string>
#include <vector>

#include "hotrow/trainer.h"
#include "python/native/array.h"
#include "python/native/reports.h"

namespace hotrow::python {

// A cache or a trainer, and whether it takes arrays in GPU memory.
template <typename T>
struct OnDevice {
  explicit OnDevice(T handle) : held(std::move(handle)) {
    WithoutGil([this] { gpu = held->stats().device != "cpu"; });
  }

  Held<T> held;
  bool gpu = false;
};

template <typename T>
nb::object StatsOf(const OnDevice<T>& handle) {
  decltype(handle.held->stats()) stats;
  WithoutGil([&] { stats = handle.held->stats(); });
  return ToPython(stats);
}

// Python's list of (table, mode, keys, offsets, weights), which must outlive this.
class Features {
 public:
  Features(const nb::list& features, bool gpu_allowed);

  const std::vector<Feature>& get() const { return features_; }

 private:
  std::deque<std::string> tables_;
  std::vector<Feature> features_;
};

template <typename T>
std::vector<std::span<T>> SpansOf(const nb::list& arrays, bool gpu_allowed) {
  std::vector<std::span<T>> spans;
  for (const nb::handle array : arrays)
    spans.push_back(SpanOrEmpty<T>(nb::cast<const Array*>(array), gpu_allowed));
  return spans;
}

}  // namespace hotrow::python

#endif  // HOTROW_PYTHON_NATIVE_FEATURES_H_
