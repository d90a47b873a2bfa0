#include "interrupt.h"

#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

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
  std::atomic<bool> has_signal = false;
  sem_t wake = {};
};
Hook hook;

void wake_listener() {
  const int error = errno;
  hook.has_signal = true;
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
    if (hook.has_signal) return hook.has_signal = false;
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
    return hook.has_signal;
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
      if (stop_ && hook.has_signal) stop_->request_stop();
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

// Does some work on a thread of its own, which goes on if this ends first.
class WorkThread {
 public:
  explicit WorkThread(std::function<void()> work) {
    job_->work = std::move(work);
    try {
      std::thread([job = job_] {
        job->thread = gettid();
        job->run();
      }).detach();
    } catch (const std::system_error&) {  // There are no more threads to be had.
      without_gil([this] { job_->run(); });
    }
  }

  bool ends_soon() const {
    return without_gil([this] {
      if (done_.wait_for(kSignalCheckPeriod) != std::future_status::ready) return false;
      // So that a call leaves no thread behind. A join would return before the kernel has removed it.
      while (job_->thread != 0 && tgkill(getpid(), job_->thread, 0) == 0)
        std::this_thread::sleep_for(std::chrono::microseconds(1));
      return true;
    });
  }

  bool await_with_handlers(WaitLimit limit) const {
    const auto begin = std::chrono::steady_clock::now();
    while (!ends_soon()) {
      run_signal_handlers();
      if (limit && std::chrono::steady_clock::now() - begin >= *limit) return false;
    }
    return true;
  }

  // Once it has ended: throws what the work threw.
  void finish() { done_.get(); }

 private:
  struct Job {
    void run() {
      try {
        std::exchange(work, nullptr)();
        done.set_value();
      } catch (...) {
        done.set_exception(std::current_exception());
      }
      activity.end();
    }

    Activity activity;
    std::function<void()> work;
    std::promise<void> done;
    pid_t thread = 0;
  };

  std::shared_ptr<Job> job_ = std::make_shared<Job>();
  std::future<void> done_ = job_->done.get_future();
};

}  // namespace

void run_signal_handlers() {
  const unsigned forks = fork_count();
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
  if (forks != fork_count())
    raise_error(
        {ErrorKind::kInvalid, "a signal handler forked during this call, which goes on in the parent"});
}

void work_on_thread(const std::stop_token& callers, const std::function<void(const std::stop_token&)>& work,
                    WaitLimit limit) {
  const unsigned forks = fork_count();
  auto stop = std::make_unique<RunStop>(callers);
  const auto stoppable = [&work, token = stop->source.get_token()] { work(token); };
  if (!is_main_thread() && !limit) return without_gil(stoppable);
  WorkThread thread(stoppable);
  const auto stop_and_wait = [&] {
    without_gil([&] { stop->source.request_stop(); });
    while (!thread.ends_soon()) {
    }
  };
  try {
    if (!thread.await_with_handlers(limit)) stop_and_wait();
  } catch (const nb::python_error&) {
    forks == fork_count() ? stop_and_wait() : void(stop.release());
    throw;
  }
  thread.finish();
}

bool await_or_abandon(std::function<void()> work, WaitLimit limit) {
  if (!is_main_thread() && !limit) return without_gil([&] { std::exchange(work, nullptr)(); }), true;
  WorkThread thread(std::move(work));
  try {
    if (thread.await_with_handlers(limit)) return thread.finish(), true;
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
  const WorkThread thread(std::move(work));
  while (!thread.ends_soon() && !interrupted.stop_requested()) {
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
  // On another thread, so that no number of signals keeps the work from its end.
  if (was_cancelled) work_on_thread(callers, work);
}

}  // namespace cuelight::python
