#include "cuelight/messages/protocol.h"

#include <capnp/dynamic.h>
#include <kj/io.h>

#include <cstring>

namespace cuelight {

Frame to_frame(capnp::MessageBuilder& message, std::shared_ptr<Attachment> attachment) {
  const auto segments = message.getSegmentsForOutput();
  if (segments.size() == 1) {  // As nearly all are, whose table is one word: no more segments, and the size.
    std::shared_ptr<uint64_t[]> words = std::make_shared<uint64_t[]>(1 + segments[0].size());
    words[0] = uint64_t{segments[0].size()} << 32;
    std::memcpy(&words[1], segments[0].begin(), segments[0].asBytes().size());
    return {std::move(words), 1 + segments[0].size(), std::move(attachment)};
  }
  const size_t count = capnp::computeSerializedSizeInWords(message);
  std::shared_ptr<uint64_t[]> words = std::make_shared<uint64_t[]>(count);
  kj::ArrayOutputStream stream({reinterpret_cast<kj::byte*>(words.get()), count * sizeof(uint64_t)});
  capnp::writeMessage(stream, message);
  return {std::move(words), count, std::move(attachment)};
}

std::string variant_name(wire::Message::Reader message) {
  KJ_IF_MAYBE (field, capnp::toDynamic(message).which()) return from_wire(field->getProto().getName());
  return "unknown";
}

}  // namespace cuelight
