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

// To see whether SIGINT is still hooked takes a system call, which would be much of a tiny run. So for a run
// that begins this soon after the last, that is left to a tick which finds it still going.
constexpr std::chrono::milliseconds kTightLoop{1};
constexpr std::chrono::milliseconds kTick{5};

// Stands in front of the handler that SIGINT has.
struct Hook {
  // Python has one handler for all of a script's, and the hook stays in front of the first that it meets.
  // Any other may call the hook in its turn, so it gets a second one, only while the main thread computes.
  void (*first)(int) = nullptr;
  struct sigaction other = {};
  std::atomic<bool> has_heard = false;
  sem_t wake = {};
};
Hook hook;

void wake_listener() {
  const int error = errno;
  hook.has_heard = true;
  sem_post(&hook.wake);
  errno = error;
}

void before_first(int number) {
  hook.first(number);
  wake_listener();
}

void before_other(int number, siginfo_t* info, void* context) {
  hook.other.sa_flags& SA_SIGINFO ? hook.other.sa_sigaction(number, info, context)
                                  : hook.other.sa_handler(number);
  wake_listener();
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

  // It refuses once if SIGINT has come since the last end(), as Python's handler may not have run yet.
  bool begin(std::stop_source& stop) {
    const auto now = std::chrono::steady_clock::now();
    const std::lock_guard lock(mutex_);
    if (hook.has_heard) return hook.has_heard = false;
    stop_ = &stop;
    if (now - std::exchange(last_begin_, now) > kTightLoop) {
      set_hook();
    } else if (!std::exchange(is_ticking_, true)) {
      sem_post(&hook.wake);
    }
    return true;
  }

  // Whether SIGINT came.
  bool end() {
    const std::lock_guard lock(mutex_);
    stop_ = nullptr;
    if (std::exchange(must_unhook_, false)) sigaction(SIGINT, &hook.other, nullptr);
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
    const auto handler = action.sa_handler;
    if (handler == SIG_DFL || handler == SIG_IGN || handler == before_first) return;
    if (!hook.first && !(action.sa_flags & SA_SIGINFO)) hook.first = handler;
    if (handler == hook.first) {
      action.sa_handler = before_first;
      sigaction(SIGINT, &action, nullptr);
      return;
    }
    if (action.sa_sigaction != before_other) hook.other = action;  // A fork may have left it in place.
    action.sa_sigaction = before_other;
    action.sa_flags |= SA_SIGINFO;
    must_unhook_ = sigaction(SIGINT, &action, nullptr) == 0;
  }

  void listen() {
    for (std::unique_lock lock(mutex_);;) {
      const bool ticks = is_ticking_;
      lock.unlock();
      ticks ? std::this_thread::sleep_for(kTick) : void(sem_wait(&hook.wake));
      lock.lock();
      if (stop_ && hook.has_heard) stop_->request_stop();
      if (!ticks) continue;
      if (stop_ && !must_unhook_) set_hook();
      is_ticking_ = std::chrono::steady_clock::now() - last_begin_ < kTick;
    }
  }

  const unsigned forks_ = fork_count();
  std::mutex mutex_;
  std::stop_source* stop_ = nullptr;  // Of the run in progress.
  std::chrono::steady_clock::time_point last_begin_;
  bool must_unhook_ = false;
  bool is_ticking_ = false;
};

std::future<void> start_thread(std::function<void()> work) {
  struct Job {
    Activity activity;
    std::function<void()> work;
    std::promise<void> done;

    void run() {
      try {
        std::exchange(work, nullptr)();
        done.set_value();
      } catch (...) {
        done.set_exception(std::current_exception());
      }
    }
  };
  const auto job = std::make_shared<Job>();
  job->work = std::move(work);
  std::future<void> done = job->done.get_future();
  try {
    std::thread([job] { job->run(); }).detach();
  } catch (const std::system_error&) {  // There are no more threads to be had.
    without_gil([&] { job->run(); });
  }
  return done;
}

bool ends_soon(const std::future<void>& done) {
  return without_gil([&] { return done.wait_for(kSignalCheckPeriod); }) == std::future_status::ready;
}

bool await_with_handlers(const std::future<void>& done, Patience patience) {
  const auto begin = std::chrono::steady_clock::now();
  while (!ends_soon(done)) {
    run_signal_handlers();
    if (patience && std::chrono::steady_clock::now() - begin >= *patience) return false;
  }
  return true;
}

}  // namespace

void run_signal_handlers() {
  const unsigned forks = fork_count();
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
  if (forks != fork_count())
    raise_error(
        {ErrorKind::kInvalid, "a signal handler forked during this call, which goes on in the parent"});
}

void work_aside(const std::stop_token& callers, const std::function<void(const std::stop_token&)>& work,
                Patience patience) {
  const unsigned forks = fork_count();
  auto stop = std::make_unique<RunStop>(callers);
  std::future<void> done = start_thread([&work, token = stop->source.get_token()] { work(token); });
  const auto stop_and_wait = [&] {
    without_gil([&] {
      stop->source.request_stop();
      done.wait();
    });
  };
  try {
    if (!await_with_handlers(done, patience)) stop_and_wait();
  } catch (const nb::python_error&) {
    forks == fork_count() ? stop_and_wait() : void(stop.release());
    throw;
  }
  done.get();
}

bool await_or_abandon(std::function<void()> work, Patience patience) {
  std::future<void> done = start_thread(std::move(work));
  try {
    if (await_with_handlers(done, patience)) return done.get(), true;
  } catch (const nb::python_error&) {
    shorten_exit_wait();
    throw;
  }
  shorten_exit_wait();
  return false;
}

void end_or_abandon(std::function<void()> work) {
  if (!is_main_thread()) return without_gil(work);
  SignalListener& listener = SignalListener::get();
  std::stop_source interrupted;
  while (!listener.begin(interrupted)) {
  }
  const std::future<void> done = start_thread(std::move(work));
  while (!ends_soon(done) && !interrupted.stop_requested()) {
  }
  if (listener.end()) shorten_exit_wait();
}

void work_interruptibly(const std::stop_token& callers, const StoppableWork& work) {
  RunStop stop(callers);
  const auto work_here = [&] { return without_gil([&] { return work(stop.source.get_token()); }); };
  if (!is_main_thread()) {
    work_here();
    return;
  }
  SignalListener& listener = SignalListener::get();
  do run_signal_handlers();
  while (!listener.begin(stop.source));
  bool was_cancelled = false;
  try {
    was_cancelled = work_here();
  } catch (...) {
    listener.end();
    throw;
  }
  if (!listener.end()) return;
  run_signal_handlers();
  // Aside, so that no number of signals keeps the work from its end.
  if (was_cancelled) work_aside(callers, work);
}

}  // namespace cuelight::python
