#include "python/native/calls.h"

#include <unistd.h>

#include <csignal>

#include "absl/cleanup/cleanup.h"
#include "hotrow/interrupt.h"
#include "hotrow/write_outcome.h"
#include "python/native/reports.h"

namespace hotrow::python {
namespace {

// Python keeps these for as long as it runs. `signal.getsignal` is Python code, and running any
// would run the handlers of pending signals in the middle of a call.
nb::handle get_signal_handler;
nb::handle default_interrupt_handler;
uint64_t main_thread = 0;
bool given_up = false;  // Guarded by the GIL.

// The application's own handlers wait until the call is over, since they may well call hotrow.
bool TakeInterrupt() {
  const nb::gil_scoped_acquire gil;
  const nb::object handler =
      nb::steal(PyObject_CallFunction(get_signal_handler.ptr(), "i", SIGINT));
  if (!handler.is_valid()) PyErr_Clear();
  return handler.is(default_interrupt_handler) && PyOS_InterruptOccurred() != 0;
}

// At exit Python unwinds a daemon thread that asks for the GIL, which aborts the process if that
// passes a destructor. Such a thread stays here instead.
void TakeGilBack(PyThreadState* state) {
  try {
    PyEval_RestoreThread(state);
  } catch (...) {
    for (;;) pause();
  }
}

}  // namespace

void SetUpCalls() {
  const nb::module_ signal = nb::module_::import_("_signal");
  get_signal_handler = nb::getattr(signal, "getsignal").release();
  default_interrupt_handler = nb::getattr(signal, "default_int_handler").release();
  main_thread =
      nb::cast<uint64_t>(nb::module_::import_("threading").attr("main_thread")().attr("ident"));
}

void Raise(const absl::Status& status) {
  const nb::object error = nb::module_::import_("hotrow._errors")
                               .attr("error_for")(ToPython(absl::StatusCodeToString(status.code())),
                                                  ToPython(std::string{status.message()}),
                                                  OutcomeOf(status) == WriteOutcome::kUnknown);
  PyErr_SetObject(error.type().ptr(), error.ptr());
  throw nb::python_error();
}

void RaiseInvalid(const std::string& message) { Raise(absl::InvalidArgumentError(message)); }

void WithoutGil(absl::FunctionRef<void()> work) {
  const absl::Cleanup take_back = [state = PyEval_SaveThread()] { TakeGilBack(state); };
  work();
}

void CallForStatus(absl::FunctionRef<absl::Status()> work) {
  const InterruptScope scope(PyThread_get_thread_ident() == main_thread ? TakeInterrupt : nullptr);
  absl::Status status;
  WithoutGil([&] { status = work(); });
  if (!scope.interrupted()) return Check(status);
  if (OutcomeOf(status) == WriteOutcome::kUnknown) {
    PyErr_SetString(PyExc_KeyboardInterrupt, "the write may have been applied, wholly or in part");
  } else {
    PyErr_SetNone(PyExc_KeyboardInterrupt);
  }
  throw nb::python_error();
}

void GiveUpAtExit(bool fails) {
  given_up = true;
  // Python calls this last, when its own exit functions have run and its files are flushed.
  if (fails)
    Py_AtExit([] {
      std::fflush(nullptr);
      _exit(1);
    });
}

bool HasGivenUp() { return given_up; }

Progress::Progress(nb::handle function) : function_(function) {
  if (!function.is_none() && PyCallable_Check(function.ptr()) == 0) {
    RaiseInvalid("progress must be a function or None");
  }
}

absl::Status Progress::Report(absl::FunctionRef<nb::object()> argument) {
  if (function_.is_none()) return absl::OkStatus();
  const nb::gil_scoped_acquire gil;
  try {
    function_(argument());
    return absl::OkStatus();
  } catch (const nb::python_error&) {
    raised_ = std::current_exception();
    return absl::CancelledError("the progress function raised an exception");
  }
}

}  // namespace hotrow::python
