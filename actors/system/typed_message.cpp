#include "cuelight/actors/system/typed_message.h"

#include <capnp/dynamic.h>

#include "cuelight/actors/system/log.h"

namespace cuelight {

void report_unexpected(const Log& log, std::string_view actor, const Frame& frame,
                       const UnexpectedMessage& why) {
  FrameReader reader(frame);
  std::string variant = fmt::format("number {}", static_cast<int>(reader.message().which()));
  KJ_IF_MAYBE (field, capnp::toDynamic(reader.message()).which())
    variant = from_wire(field->getProto().getName());
  const Error error{ErrorKind::kInternal,
                    fmt::format("{} got an unexpected message '{}': {}", actor, variant, why.what())};
  log.write(LogLevel::kWarning, "{}", error.message);
  if (frame.attachment()) frame.attachment()->fail(error);
}

}  // namespace cuelight
