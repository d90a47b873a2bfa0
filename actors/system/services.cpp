#include "cuelight/actors/system/services.h"

#include <kj/string-tree.h>

#include "cuelight/actors/system/log.h"
#include "cuelight/actors/system/message_log.h"

namespace cuelight {

void ProtocolActor::receive(const Frame& frame) {
  FrameReader reader(frame);
  const wire::Message::Reader message = reader.message();
  if (services_.log.shows(LogLevel::kDebug)) {
    services_.log.write(LogLevel::kDebug, "{} gets {}", name_, message.toString().flatten().cStr());
  }
  if (services_.seams.tap) services_.seams.tap(name_, message);
  const auto run = static_cast<RunId>(message.getRun());
  services_.messages.note(run, name_, frame);
  try {
    handle(run, message, frame);
  } catch (const UnexpectedMessage& why) {
    const Error error{ErrorKind::kInternal,
                      fmt::format("{} got an unexpected message '{}': {}", name_,
                                  variant_name(FrameReader(frame).message()), why.what())};
    services_.log.write(LogLevel::kWarning, "{}", error.message);
    if (frame.attachment()) frame.attachment()->fail(error);  // For the caller who waits on it.
  }
}

}  // namespace cuelight
