#include "output/terminal.h"

#include <fcntl.h>
#include <semaphore.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>

namespace cuelight::cli {
namespace {

constexpr double kSecondsBetweenBars = 0.2;
constexpr size_t kBarWidth = 30;

std::atomic<int> held_signal = 0;

// Posted with each held signal. Unlike a condition variable, it may be used in a handler.
sem_t& signal_semaphore() {
  static sem_t semaphore;
  [[maybe_unused]] static const int made = sem_init(&semaphore, 0, 0);
  return semaphore;
}

// A signal that the process was started to ignore stays ignored.
void hold_signal(int signal, struct sigaction& before) {
  struct sigaction hold = {};
  hold.sa_handler = [](int caught) {
    // The handler has been reset, so this ends the process, where the first signal was of the other kind.
    if (held_signal.exchange(caught) != 0) std::raise(caught);
    sem_post(&signal_semaphore());
  };
  hold.sa_flags = SA_RESTART | SA_RESETHAND;
  sigaction(signal, nullptr, &before);
  if (before.sa_handler != SIG_IGN) sigaction(signal, &hold, nullptr);
}

// Unlike fmt::print, this does not throw where standard error is closed.
void to_stderr(const std::string& text) { std::fwrite(text.data(), 1, text.size(), stderr); }

}  // namespace

std::string time_text(double seconds) {
  if (seconds < 1e-3) return fmt::format("{:.1f} us", seconds * 1e6);
  if (seconds < 1) return fmt::format("{:.2f} ms", seconds * 1e3);
  return fmt::format("{:.2f} s", seconds);
}

std::string bytes_text(size_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  const double kibibytes = static_cast<double>(bytes) / 1024;
  if (kibibytes < 1024) return fmt::format("{:.1f} KiB", kibibytes);
  if (kibibytes < 1024 * 1024) return fmt::format("{:.1f} MiB", kibibytes / 1024);
  return fmt::format("{:.2f} GiB", kibibytes / (1024 * 1024));
}

std::string count_text(size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

void print_error(std::string_view message) { to_stderr(text_line("cuelight: {}", message)); }

void print_note(std::string_view line) { to_stderr(text_line("{}", line)); }

void survive_closed_streams() {
  std::signal(SIGPIPE, SIG_IGN);
  int spare = 0;
  while (spare >= 0 && spare <= STDERR_FILENO) spare = open("/dev/null", O_RDWR);
  if (spare >= 0) close(spare);
}

void announce(int output, const std::string& line) { std::ignore = write(output, line.data(), line.size()); }

Progress::Progress(std::string_view label) : label_(label), on_terminal_(isatty(STDERR_FILENO) != 0) {}

void Progress::show(double done, double total) {
  if (!on_terminal_ || seconds_since(last_shown_) < kSecondsBetweenBars) return;
  const double fraction = std::clamp(done / total, 0.0, 1.0);
  const std::string bar(static_cast<size_t>(fraction * kBarWidth), '#');
  to_stderr(fmt::format("\r{} [{:<{}}] {:3.0f}%", label_, bar, kBarWidth, fraction * 100));
  visible_ = true;
  last_shown_ = Clock::now();
}

void Progress::clear() {
  if (visible_) to_stderr("\r\033[K");
  visible_ = false;
}

HeldInterrupts::HeldInterrupts(AfterInterrupt after) : after_(after) {
  signal_semaphore();  // Made here, and not in a handler.
  hold_signal(SIGINT, on_interrupt_);
  hold_signal(SIGTERM, on_terminate_);
}

HeldInterrupts::~HeldInterrupts() {
  sigaction(SIGINT, &on_interrupt_, nullptr);
  sigaction(SIGTERM, &on_terminate_, nullptr);
  const int signal = held_signal.exchange(0);
  if (signal != 0 && after_ == AfterInterrupt::kEndProcess) std::raise(signal);
}

CancellingInterrupts::CancellingInterrupts(AfterInterrupt after)
    : held_(after), watcher_([this](const std::stop_token& done) {
        while (held_signal == 0 && !done.stop_requested()) sem_wait(&signal_semaphore());
        stop_.request_stop();
      }) {}

CancellingInterrupts::~CancellingInterrupts() {
  watcher_.request_stop();
  sem_post(&signal_semaphore());
}

}  // namespace cuelight::cli
