#include "interrupt.h"

#include <pthread.h>
#include <semaphore.h>

#include <atomic>
#include <csignal>
#include <future>
#include <mutex>
#include <thread>

namespace cuelight::python {
namespace {

constexpr std::chrono::milliseconds kSignalCheckPeriod{20};  // Less than a person notices.

// To hook and unhook takes three system calls, which would be much of a tiny run. So a run that begins this
// soon after the last is hooked only if a tick finds it still going.
constexpr std::chrono::milliseconds kTightLoop{1};
constexpr std::chrono::milliseconds kTick{5};

// Stands in front of the handler that SIGINT has, while the main thread computes.
struct Hook {
  struct sigaction behind = {};
  std::atomic<bool> has_heard = false;
  sem_t wake = {};
};
Hook hook;

void on_sigint(int number, siginfo_t* info, void* context) {
  const int error = errno;
  hook.behind.sa_flags& SA_SIGINFO ? hook.behind.sa_sigaction(number, info, context)
                                   : hook.behind.sa_handler(number);
  hook.has_heard = true;
  sem_post(&hook.wake);
  errno = error;
}

// A thread that turns SIGINT into a stop, which a signal handler may not request.
class SignalListener {
 public:
  // Each process has its own, which never ends.
  static SignalListener& get() {
    static SignalListener* listener = nullptr;
    if (!listener || listener->forks_ != fork_count()) listener = new SignalListener;
    return *listener;
  }

  void begin(std::stop_source& stop) {
    const auto now = std::chrono::steady_clock::now();
    const std::lock_guard lock(mutex_);
    stop_ = &stop;
    hook.has_heard = false;
    if (now - std::exchange(last_begin_, now) > kTightLoop) return set_hook();
    if (!std::exchange(is_ticking_, true)) sem_post(&hook.wake);
  }

  // Whether SIGINT came.
  bool end() {
    const std::lock_guard lock(mutex_);
    stop_ = nullptr;
    if (std::exchange(is_hooked_, false)) sigaction(SIGINT, &hook.behind, nullptr);
    return hook.has_heard;
  }

 private:
  SignalListener() {
    sem_init(&hook.wake, 0, 0);
    std::thread thread([this] { listen(); });
    pthread_setname_np(thread.native_handle(), "cuelight.sigint");
    thread.detach();
  }

  void set_hook() {
    struct sigaction action = {};
    sigaction(SIGINT, nullptr, &action);
    if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) return;
    if (action.sa_sigaction != on_sigint) hook.behind = action;  // A fork may have left it in place.
    action.sa_sigaction = on_sigint;
    action.sa_flags |= SA_SIGINFO;
    is_hooked_ = sigaction(SIGINT, &action, nullptr) == 0;
  }

  void listen() {
    for (std::unique_lock lock(mutex_);;) {
      const bool ticks = is_ticking_;
      lock.unlock();
      ticks ? std::this_thread::sleep_for(kTick) : void(sem_wait(&hook.wake));
      lock.lock();
      if (stop_ && hook.has_heard) stop_->request_stop();
      if (!ticks) continue;
      if (stop_ && !is_hooked_) set_hook();
      is_ticking_ = std::chrono::steady_clock::now() - last_begin_ < kTick;
    }
  }

  const unsigned forks_ = fork_count();
  std::mutex mutex_;
  std::stop_source* stop_ = nullptr;  // Of the run in progress.
  std::chrono::steady_clock::time_point last_begin_;
  bool is_hooked_ = false;
  bool is_ticking_ = false;
};

void run_signal_handlers() {
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

// On another thread, so that handlers run meanwhile and no number of signals keeps the work from its end.
void work_aside(const std::stop_token& callers, const StoppableWork& work) {
  const Activity activity;
  RunStop stop(callers);
  std::future<bool> done = std::async(std::launch::async, [&] { return work(stop.source.get_token()); });
  try {
    while (without_gil([&] { return done.wait_for(kSignalCheckPeriod); }) != std::future_status::ready)
      run_signal_handlers();
  } catch (const nb::python_error&) {
    stop.source.request_stop();
    without_gil([&] { done.wait(); });
    throw;
  }
  done.get();
}

}  // namespace

void work_interruptibly(const std::stop_token& callers, const StoppableWork& work) {
  RunStop stop(callers);
  const auto work_here = [&] { return without_gil([&] { return work(stop.source.get_token()); }); };
  if (!is_main_thread()) {
    work_here();
    return;
  }
  SignalListener& listener = SignalListener::get();
  run_signal_handlers();
  listener.begin(stop.source);
  bool was_cancelled = false;
  try {
    was_cancelled = work_here();
  } catch (...) {
    listener.end();
    throw;
  }
  if (!listener.end()) return;
  run_signal_handlers();
  if (was_cancelled) work_aside(callers, work);
}

}  // namespace cuelight::python
