#ifndef HOTROW_PYTHON_NATIVE_CALLS_H_
#define HOTROW_PYTHON_NATIVE_CALLS_H_

#include <nanobind/nanobind.h>

#include <exception>
#include <functional>
#include <optional>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

// How Python calls into the library.
//
// A call takes the GIL back now and then to look for Ctrl-C, and may hold the library's locks as it
// does. So no thread may enter the library, even for a destructor, with the GIL held.
namespace hotrow::python {

namespace nb = nanobind;

// Once, on import.
void SetUpCalls();

// Raises the hotrow.Error that stands for `status`.
[[noreturn]] void Raise(const absl::Status& status);
[[noreturn]] void RaiseInvalid(const std::string& message);

inline void Check(const absl::Status& status) {
  if (!status.ok()) Raise(status);
}

template <typename T>
T Check(absl::StatusOr<T> result) {
  Check(result.status());
  return *std::move(result);
}

void WithoutGil(absl::FunctionRef<void()> work);

// Runs `work` without the GIL, and raises its error, or KeyboardInterrupt after Ctrl-C.
void CallForStatus(absl::FunctionRef<absl::Status()> work);

// The same for work that returns a Status or a StatusOr, whose value it gives.
template <typename Work>
auto Call(const Work& work) {
  decltype(work()) result;
  if constexpr (std::is_same_v<decltype(result), absl::Status>) {
    CallForStatus(work);
  } else {
    CallForStatus([&] { return (result = work()).status(); });
    return *std::move(result);
  }
}

// For a process that is ending: its handles are left as they are, as their destructors would wait
// for a store that has not answered. If it `fails`, it ends with status 1.
void GiveUpAtExit(bool fails);
bool HasGivenUp();

// One of the library's handles, as Python holds it.
template <typename T>
class Held {
 public:
  explicit Held(T handle) : handle_(std::move(handle)) {}
  Held(Held&& other) noexcept : handle_(std::exchange(other.handle_, std::nullopt)) {}
  Held& operator=(Held&&) = delete;
  ~Held() {
    if (!handle_) return;
    if (HasGivenUp()) {
      [[maybe_unused]] const T* const leaked = new (std::nothrow) T(*std::move(handle_));
    }
    WithoutGil([this] { handle_.reset(); });
  }

  const T& operator*() const { return *handle_; }
  const T* operator->() const { return &*handle_; }

 private:
  std::optional<T> handle_;
};

// The user's function, or None, as a progress callback. What it raises ends the call.
class Progress {
 public:
  explicit Progress(nb::handle function);

  // From any one thread at a time, without the GIL.
  absl::Status Report(absl::FunctionRef<nb::object()> argument);

  // As Call, but raises what the function raised.
  template <typename Work>
  auto Run(const Work& work) {
    try {
      return Call(work);
    } catch (const nb::python_error&) {
      if (raised_) std::rethrow_exception(raised_);
      throw;
    }
  }

 private:
  nb::handle function_;
  std::exception_ptr raised_;
};

}  // namespace hotrow::python

#endif  // HOTROW_PYTHON_NATIVE_CALLS_H_
