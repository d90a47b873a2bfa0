#pragma once

#include <chrono>
#include <functional>
#include <optional>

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

// Throws what they raise.
void run_signal_handlers();

// It returns whether it was cancelled, and then must have changed nothing.
using StoppableWork = std::function<bool(const std::stop_token&)>;

// Does `work` on this thread, without the GIL. On the main thread, SIGINT cancels it and Python's handler
// runs. If that raises nothing, the work is done again.
void work_interruptibly(const std::stop_token& callers, const StoppableWork& work);

// The rest take a thread for the work, so that the main thread runs the handlers of all signals meanwhile.
using WaitLimit = std::optional<std::chrono::nanoseconds>;

// Stops `work` and waits for it if a handler raises, or after `limit`.
void work_on_thread(const std::stop_token& callers, const std::function<void(const std::stop_token&)>& work,
                    WaitLimit limit = {});

// For work that cannot be stopped. It goes on alone if a handler raises, or after `limit`, so it must own
// all that it uses, and no Python object. Whether it has ended.
bool await_or_abandon(std::function<void()> work, WaitLimit limit = {});

// Likewise, and gives its result.
template <class Work>
auto result_or_abandon(Work work) {
  const auto result = std::make_shared<std::optional<decltype(work())>>();
  await_or_abandon([result, work = std::move(work)] { result->emplace(work()); });
  return std::move(result->value());
}

// Likewise, for a destructor, which cannot raise. SIGINT ends the wait, and its handler runs afterwards.
void end_or_abandon(std::function<void()> work);

}  // namespace cuelight::python
