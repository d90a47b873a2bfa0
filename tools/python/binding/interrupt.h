#pragma once

#include <functional>

#include "process.h"

namespace cuelight::python {

// What cancels one run: the caller's token, the interpreter's exit, or a stop of `source`.
struct RunStop {
  struct Request {
    std::stop_source& source;
    void operator()() const { source.request_stop(); }
  };

  explicit RunStop(const std::stop_token& callers) : by_caller(callers, Request{source}) {}

  std::stop_source source;
  std::stop_callback<Request> by_caller;
  std::stop_callback<Request> by_exit{exit_token(), Request{source}};
};

// It returns whether it was cancelled, and then must have changed nothing.
using StoppableWork = std::function<bool(const std::stop_token&)>;

// Does `work` on this thread, without the GIL. On the main thread, SIGINT cancels it and Python's handler
// runs. If that raises nothing, the work is done again.
void work_interruptibly(const std::stop_token& callers, const StoppableWork& work);

}  // namespace cuelight::python
