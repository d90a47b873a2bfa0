#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

namespace cuelight {

// Lets threads wait for a change to some atomics: they spin briefly, and then sleep.
class Signal {
 public:
  // Waking a sleeper takes some 50 µs, and far longer in a busy virtual machine. This spans another core's
  // last slice and the gap between back-to-back runs, and is nothing to an idle process.
  static constexpr std::chrono::microseconds kSpinTime{2000};

  // Call after a sequentially consistent write that may have made a waiter ready.
  void raise() {
    if (sleepers_.load() == 0) return;
    const std::lock_guard lock(mutex_);
    woken_.notify_all();
  }

  // `ready` reads with sequential consistency.
  template <class Ready>
  void wait(Ready ready) {
    if (!spin(ready)) sleep(ready);
  }

  // Likewise, for a thread that has spun already.
  template <class Ready>
  void sleep(Ready ready) {
    std::unique_lock lock(mutex_);
    ++sleepers_;
    woken_.wait(lock, ready);
    --sleepers_;
  }

  // Whether it became ready within kSpinTime.
  template <class Ready>
  static bool spin(Ready ready) {
    constexpr int kPollsBetweenYields = 128;
    std::chrono::steady_clock::time_point give_up;
    for (bool first = true;; first = false) {
      for (int poll = 0; poll < kPollsBetweenYields; ++poll) {
        if (ready()) return true;
        relax();
      }
      const auto now = std::chrono::steady_clock::now();
      if (first) give_up = now + kSpinTime;
      if (now > give_up) return false;
      // With more threads than CPUs, the one that we wait for may need this CPU.
      std::this_thread::yield();
    }
  }

 private:
  static void relax() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  }

  std::atomic<int> sleepers_ = 0;
  std::mutex mutex_;
  std::condition_variable woken_;
};

}  // namespace cuelight
