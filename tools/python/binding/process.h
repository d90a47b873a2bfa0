#pragma once

// How calls live with the interpreter: its lock, its forks and its exit. No thread of a runtime's ever takes
// the GIL or holds a Python object.

#include <cxxabi.h>
#include <nanobind/nanobind.h>
#include <unistd.h>

#include <memory>
#include <stop_token>

#include "cuelight/messages/result.h"

namespace cuelight::python {

namespace nb = nanobind;

// Once, on import.
void join_process();
bool is_main_thread();
// How many forks lie between this process and the one that imported the module.
unsigned fork_count();
// It is stopped when the interpreter has ended.
std::stop_token exit_token();
// Ctrl-C has left some work to end alone.
void shorten_exit_wait();
// Stops it early if the interpreter is being taken apart, so that no destructor waits for a long run.
void stop_runs_if_exiting();

[[noreturn]] void raise_error(const Error& error);
nb::object exception_for(const Error& error);

template <class T>
T unwrap(Result<T> result) {
  if (!result) raise_error(result.error());
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

// For a call of Python's C API that may take the GIL. At exit Python ends a daemon thread there by unwinding
// it, which would abort the process in our frames.
template <class Call>
auto parking_at_exit(Call call) {
  try {
    return call();
  } catch (const abi::__forced_unwind&) {
    while (true) pause();
  }
}

class GilReleased {
 public:
  GilReleased() = default;
  GilReleased(const GilReleased&) = delete;
  GilReleased& operator=(const GilReleased&) = delete;
  ~GilReleased() {
    parking_at_exit([this] { PyEval_RestoreThread(thread_); });
  }

 private:
  PyThreadState* thread_ = PyEval_SaveThread();
};

// Work in the library, which an exit waits for. It begins with the GIL held, so no exit misses it.
class Activity {
 public:
  Activity();
  Activity(const Activity&) = delete;
  Activity& operator=(const Activity&) = delete;
  ~Activity() { end(); }
  void end();

 private:
  unsigned forks_ = fork_count();
  bool has_ended_ = false;
};

template <class Work>
auto without_gil(Work work) {
  Activity activity;
  const GilReleased released;
  struct EndFirst {  // The GIL may never come back.
    Activity& activity;
    ~EndFirst() { activity.end(); }
  } const end_first{activity};
  return work();
}

}  // namespace cuelight::python
