#include "process.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "cuelight/messages/escape.h"

namespace cuelight::python {
namespace {

// Runs and loads are stopped, but other work cannot be, and may be waiting for a silent worker.
constexpr std::chrono::seconds kLongestExitWait{30};
// Whoever pressed Ctrl-C wants the process to end.
constexpr std::chrono::seconds kInterruptedExitWait{1};

// The process has one interpreter, and none of this has a destructor to race with daemon threads.
struct Process {
  std::atomic<int> activities = 0;
  unsigned forks = 0;
  std::chrono::seconds exit_wait = kLongestExitWait;
  unsigned long main_thread = 0;
  std::stop_source* exit = nullptr;
  nb::handle error_types;  // By ErrorKind, and then by ErrorCause.
};
Process process;

void after_fork() {
  ++process.forks;
  process.activities = 0;
  process.exit = new std::stop_source;  // The old one would cancel the parent's runs, and may be locked.
  process.main_thread = PyThread_get_thread_ident();
}

// The libraries' static objects are destroyed next, which daemon threads and submitted runs may be using.
void after_interpreter() {
  process.exit->request_stop();
  const auto deadline = std::chrono::steady_clock::now() + process.exit_wait;
  while (process.activities > 0 && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

}  // namespace

void join_process() {
  process.exit = new std::stop_source;
  process.main_thread =
      nb::cast<unsigned long>(nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  process.error_types =
      nb::object(nb::module_::import_("cuelight._errors").attr("BY_KIND_AND_CAUSE")).release();
  if (pthread_atfork(nullptr, nullptr, after_fork) != 0 || Py_AtExit(after_interpreter) != 0)
    throw nb::import_error("there is no room for cuelight's handlers of fork and exit");
}

bool is_main_thread() { return PyThread_get_thread_ident() == process.main_thread; }

unsigned fork_count() { return process.forks; }

std::stop_token exit_token() { return process.exit->get_token(); }

void shorten_exit_wait() { process.exit_wait = kInterruptedExitWait; }

void stop_runs_if_exiting() {
  if (Py_IsInitialized()) return;
  process.exit->request_stop();
  delete std::exchange(process.exit, new std::stop_source);  // A __del__ may yet run a model.
}

nb::object exception_for(const Error& error) {
  return process.error_types[static_cast<size_t>(error.kind)][static_cast<size_t>(error.cause)](
      nb::str(escape_controls(error.message).c_str()));
}

void raise_error(const Error& error) {
  const nb::object exception = exception_for(error);
  PyErr_SetObject(exception.type().ptr(), exception.ptr());
  throw nb::python_error();
}

Activity::Activity() { ++process.activities; }

void Activity::end() {
  if (!std::exchange(has_ended_, true) && forks_ == process.forks) --process.activities;
}

}  // namespace cuelight::python
