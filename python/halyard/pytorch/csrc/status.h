// Turns the C API's statuses, and Python's signals, into exceptions.
#pragma once

#include <halyard.h>
#include <torch/csrc/utils/pybind.h>
#include <unistd.h>

#include <chrono>
#include <condition_variable>
#include <mutex>

namespace halyard {

namespace py = pybind11;
using Milliseconds = std::chrono::milliseconds;
using Clock = std::chrono::steady_clock;

constexpr Milliseconds kForever{HALYARD_FOREVER};

// The functions of the Python package that this module calls. They are never released.
struct Helpers {
  py::handle raiseInterrupt, backendOf, streamReader, isCapturing;
};
inline Helpers helpers;

// A process that was forked from this one lacks its threads, and must leave its groups alone.
inline bool hasForked = false;

inline thread_local bool isBackgroundThread = false;

inline bool isMainThread() {
  thread_local const bool isMain = gettid() == getpid();
  return isMain;
}

[[noreturn]] inline void fail(const std::string& text) { C10_THROW_ERROR(DistBackendError, text); }

// Throws what a signal handler has raised during this thread's latest call, if anything.
inline void raiseInterrupt() {
  if (!isMainThread()) return;
  py::gil_scoped_acquire gil;
  helpers.raiseInterrupt();
}

inline void check(halyard_status status) {
  if (status >= HALYARD_OK) return;
  std::string text = c10::str(status == HALYARD_ERROR_TIMEOUT ? "halyard: Timed out in " : "halyard: ", halyard_last_error());
  if (status == HALYARD_ERROR_CANCELLED) raiseInterrupt();
  fail(status == HALYARD_ERROR_STALE_HANDLE ? "halyard: the process group has been destroyed" : text);
}

// Is check for a call that the library may refuse. That leaves the group usable, and so is a plain RuntimeError.
inline void checkCall(halyard_comm comm, halyard_status status) {
  if (status == HALYARD_ERROR_NOT_SUPPORTED || status == HALYARD_ERROR_INVALID_ARGUMENT) {
    std::string text = c10::str("halyard: ", halyard_last_error());
    TORCH_CHECK(halyard_comm_check(comm) != HALYARD_OK, text);
    fail(text);
  }
  check(status);
}

inline Milliseconds timeUntil(Clock::time_point deadline) { return std::max(std::chrono::ceil<Milliseconds>(deadline - Clock::now()), Milliseconds(0)); }

inline std::string timedOutAfter(Milliseconds timeout) { return c10::str("timed out after ", timeout.count(), " ms"); }

// Waits on the condition, and runs Python's signal handlers meanwhile. Returns false after the timeout.
template <class Done>
bool await(std::condition_variable& changed, std::unique_lock<std::mutex>& lock, Milliseconds timeout, Done done) {
  constexpr Milliseconds kSlice{30};
  for (auto began = Clock::now();;) {
    auto left = timeout == kForever ? kSlice : timeout - std::chrono::duration_cast<Milliseconds>(Clock::now() - began);
    if (changed.wait_for(lock, std::min(left, kSlice), done)) return true;
    if (left < kSlice) return false;
    if (!isMainThread()) continue;
    lock.unlock();  // a thread that holds the GIL may want it
    {
      py::gil_scoped_acquire gil;
      if (PyErr_CheckSignals() != 0) throw py::error_already_set();
    }
    lock.lock();
  }
}

// While the main thread runs a collective, only Ctrl-C has Python's handlers run. Another
// signal's handler may want the group, as for a checkpoint, and so waits for the call to end.
class OnlyCtrlC {
 public:
  OnlyCtrlC() {
    if (isMainThread()) python_ = halyard_thread_interrupt(&context_);
    if (python_) halyard_thread_set_interrupt(filter, this);
  }

  ~OnlyCtrlC() {
    if (python_ && halyard_thread_interrupt(nullptr) == filter) halyard_thread_set_interrupt(python_, context_);  // Python may have set a new one
  }

 private:
  static int filter(void* context) {
    py::gil_scoped_acquire gil;
    if (!PyOS_InterruptOccurred()) return 0;
    PyErr_SetInterrupt();  // the look has cleared it
    auto* self = static_cast<OnlyCtrlC*>(context);
    return self->python_(self->context_);
  }

  halyard_interrupt_check python_ = nullptr;
  void* context_ = nullptr;
};

// Lets other threads have the GIL, if this one holds it, while it waits for them.
class WithoutGIL {
 public:
  WithoutGIL() {
    if (Py_IsInitialized() && PyGILState_Check()) released_.emplace();
  }

 private:
  std::optional<py::gil_scoped_release> released_;
};

}  // namespace halyard
