#pragma once

#include <fmt/core.h>

#include <memory>

#include "cuelight/actors/cuelight.h"

namespace spdlog {
class logger;
}

namespace cuelight {

// A runtime's own spdlog logger, which stays out of the host program's registry.
class Log {
 public:
  explicit Log(LogLevel level);

  LogLevel level() const { return level_; }
  bool shows(LogLevel level) const { return level >= level_; }

  template <class... Args>
  void write(LogLevel level, fmt::format_string<Args...> format, Args&&... arguments) const {
    if (shows(level)) write_formatted(level, format, fmt::make_format_args(arguments...));
  }

 private:
  void write_formatted(LogLevel level, fmt::string_view format, fmt::format_args arguments) const;

  LogLevel level_;
  std::shared_ptr<spdlog::logger> logger_;
};

}  // namespace cuelight
