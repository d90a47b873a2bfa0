#pragma once

#include <fmt/core.h>

#include <chrono>
#include <csignal>
#include <cstdint>
#include <stop_token>
#include <string>
#include <string_view>
#include <thread>

#include "cuelight/dump/config/json_value.h"
#include "cuelight/messages/escape.h"

namespace cuelight::cli {

enum class Exit : uint8_t { kDone = 0, kFailed = 1, kUsage = 2, kFound = 3 };

using Clock = std::chrono::steady_clock;

inline double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

inline Clock::duration from_seconds(double seconds) {
  return std::chrono::ceil<Clock::duration>(std::chrono::duration<double>(seconds));
}

// "12.3 ms"
std::string time_text(double seconds);
// "97.5 MiB"
std::string bytes_text(size_t bytes);
// "1 run", "2 runs"
std::string count_text(size_t count, std::string_view noun);

// One line, with its end. Whatever shows a name goes through this, as that may hold control codes.
template <class... Args>
std::string text_line(fmt::format_string<Args...> format, Args&&... arguments) {
  return escape_controls(fmt::vformat(format, fmt::make_format_args(arguments...))) + '\n';
}

template <class... Args>
void print_line(fmt::format_string<Args...> format, Args&&... arguments) {
  fmt::print("{}", text_line(format, std::forward<Args>(arguments)...));
}

inline void print_indented(const Json& json) {
  fmt::print("{}\n", escape_controls_in_json(json.serialize(2)));
}

void print_error(std::string_view message);
// A line on standard error.
void print_note(std::string_view line);

// A service outlives whoever reads its output. And were a standard stream left closed, a socket would get its
// number, and the log's lines with it.
void survive_closed_streams();
// Past stdio, where a line that nobody reads would be kept as an error.
void announce(int output, const std::string& line);

// A bar on standard error, if that is a terminal and the work lasts long enough to need one.
class Progress {
 public:
  explicit Progress(std::string_view label);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { clear(); }

  void show(double done, double total);
  // Makes way for other output.
  void clear();

 private:
  std::string label_;
  bool on_terminal_;
  bool visible_ = false;
  Clock::time_point last_shown_ = Clock::now();
};

// What becomes of a signal that has waited.
enum class AfterInterrupt : uint8_t {
  kEndProcess,
  kGoOn,  // For work whose usual end is a signal.
};

// While this lives, Ctrl-C and SIGTERM wait, so that no file is left half written. A second one does not.
class HeldInterrupts {
 public:
  explicit HeldInterrupts(AfterInterrupt after = AfterInterrupt::kEndProcess);
  HeldInterrupts(const HeldInterrupts&) = delete;
  HeldInterrupts& operator=(const HeldInterrupts&) = delete;
  ~HeldInterrupts();

 private:
  AfterInterrupt after_;
  struct sigaction on_interrupt_ = {};
  struct sigaction on_terminate_ = {};
};

// Holds them likewise, and meanwhile asks the work to stop. Only one may live at a time.
class CancellingInterrupts {
 public:
  explicit CancellingInterrupts(AfterInterrupt after = AfterInterrupt::kEndProcess);
  ~CancellingInterrupts();

  std::stop_token token() const { return stop_.get_token(); }

 private:
  HeldInterrupts held_;
  std::stop_source stop_;
  std::jthread watcher_;  // A signal handler may not run the stop's callbacks.
};

}  // namespace cuelight::cli
