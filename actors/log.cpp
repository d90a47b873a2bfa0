#include "cuelight/actors/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>

#include <array>

#include "cuelight/messages/escape.h"

namespace cuelight {

Log::Log(LogLevel level)
    : level_(level),
      logger_(std::make_shared<spdlog::logger>("cuelight",
                                               std::make_shared<spdlog::sinks::stderr_color_sink_mt>())) {
  logger_->set_level(spdlog::level::debug);
}

void Log::write_formatted(LogLevel level, fmt::string_view format, fmt::format_args arguments) const {
  constexpr std::array kLevels = {spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                                  spdlog::level::off};
  logger_->log(kLevels[static_cast<size_t>(level)],
               spdlog::string_view_t(escape_controls(fmt::vformat(format, arguments))));
}

}  // namespace cuelight
