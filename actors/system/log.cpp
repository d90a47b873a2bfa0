#include "cuelight/actors/system/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>
#include <spdlog/sinks/stdout_color_sinks.h>

#include <array>
#include <mutex>

#include "cuelight/messages/escape.h"

namespace cuelight {
namespace {

// spdlog's own has one mutex for the whole process, which a forked child may find locked for ever.
class StderrSink final : public spdlog::sinks::base_sink<std::mutex> {
  void sink_it_(const spdlog::details::log_msg& message) override {
    flockfile(stderr);  // Keeps the lines of several runtimes whole. A fork unlocks it.
    unlocked_.log(message);
    funlockfile(stderr);
  }
  void flush_() override { unlocked_.flush(); }

  spdlog::sinks::stderr_color_sink_st unlocked_;
};

}  // namespace

Log::Log(LogLevel level)
    : level_(level), logger_(std::make_shared<spdlog::logger>("cuelight", std::make_shared<StderrSink>())) {
  logger_->set_level(spdlog::level::debug);
}

void Log::write_formatted(LogLevel level, fmt::string_view format, fmt::format_args arguments) const {
  constexpr std::array kLevels = {spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                                  spdlog::level::off};
  logger_->log(kLevels[static_cast<size_t>(level)],
               spdlog::string_view_t(escape_controls(fmt::vformat(format, arguments))));
}

}  // namespace cuelight
