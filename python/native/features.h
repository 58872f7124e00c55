#ifndef HOTROW_PYTHON_NATIVE_FEATURES_H_
#define HOTROW_PYTHON_NATIVE_FEATURES_H_

#include <cstdint>
#include <span>
#include <vector>

#include "hotrow/trainer.h"
#include "python/native/array.h"
#include "python/native/reports.h"
#include "python/native/tensors.h"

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

// From Python's list of (table, mode, keys, offsets, weights). Or from one tuple that has all
// features end to end: (tables, modes, keys, key counts, offsets, bag counts, weights), in which a
// feature whose table is None is left out. Both kinds of tuple end with whether the offsets are
// lengths, and must outlive this.
class Features {
 public:
  Features(nb::handle features, bool gpu_allowed);

  const std::vector<Feature>& get() const { return features_; }

 private:
  void AddEach(const nb::list& features, bool gpu_allowed);
  void AddJoined(const nb::tuple& joined, bool gpu_allowed);

  std::vector<Feature> features_;
};

template <typename T>
std::vector<std::span<T>> SpansOf(const nb::list& arrays, bool gpu_allowed) {
  std::vector<std::span<T>> spans;
  spans.reserve(arrays.size());
  for (const nb::handle array : arrays) {
    spans.push_back(SpanOrEmpty<T>(nb::cast<const Array*>(array), gpu_allowed));
  }
  return spans;
}

// `arrays` is a list of Array, or Addresses.
template <typename Float>
ArrayList<BasicRowArray<Float>> RowArraysOf(nb::handle arrays, bool gpu_allowed) {
  if (!nb::isinstance<nb::list>(arrays)) return nb::cast<const Addresses&>(arrays).arrays;
  ArrayList<BasicRowArray<Float>> rows;
  rows.reserve(nb::len(arrays));
  for (const nb::handle array : arrays) {
    rows.push_back(nb::cast<const Array&>(array).AsRows<Float>(gpu_allowed));
  }
  return rows;
}

}  // namespace hotrow::python

#endif  // HOTROW_PYTHON_NATIVE_FEATURES_H_
