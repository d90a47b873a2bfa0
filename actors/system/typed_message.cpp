#include "cuelight/actors/system/typed_message.h"

#include "cuelight/actors/system/log.h"

namespace cuelight {

void report_unexpected(const Log& log, std::string_view actor, const Frame& frame,
                       const UnexpectedMessage& why) {
  const Error error{ErrorKind::kInternal,
                    fmt::format("{} got an unexpected message '{}': {}", actor,
                                variant_name(FrameReader(frame).message()), why.what())};
  log.write(LogLevel::kWarning, "{}", error.message);
  if (frame.attachment()) frame.attachment()->fail(error);
}

}  // namespace cuelight
