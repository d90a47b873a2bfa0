#pragma once

#include <capnp/message.h>
#include <capnp/serialize.h>

#include <array>

#include "cuelight/messages/frame.h"
#include "cuelight/messages/protocol.capnp.h"
#include "cuelight/messages/result.h"

namespace cuelight {

enum class RunId : uint64_t {};

Frame to_frame(capnp::MessageBuilder& message, std::shared_ptr<Attachment> attachment);

// `fill` gets the wire::Message::Builder.
template <class Fill>
Frame make_frame(RunId run, Fill fill, std::shared_ptr<Attachment> attachment = {}) {
  std::array<capnp::word, 32> first_segment{};  // Holds any message but one with a long text or list.
  capnp::MallocMessageBuilder message({first_segment.data(), first_segment.size()});
  auto root = message.initRoot<wire::Message>();
  root.setRun(static_cast<uint64_t>(run));
  fill(root);
  return to_frame(message, std::move(attachment));
}

// Views a frame's words. Like all of Cap'n Proto, it and its readers throw kj::Exception at a malformed one.
class FrameReader {
 public:
  // The limit on reading follows the frame's size, as the default would refuse a large task graph.
  explicit FrameReader(const Frame& frame)
      : reader_({reinterpret_cast<const capnp::word*>(frame.words().data()), frame.words().size()},
                {.traversalLimitInWords = kMostReadings * frame.words().size()}) {}

  wire::Message::Reader message() { return reader_.getRoot<wire::Message>(); }

 private:
  static constexpr uint64_t kMostReadings = 64;
  capnp::FlatArrayMessageReader reader_;
};

// The variant's name in the schema, or "unknown" for one that a later version added.
std::string variant_name(wire::Message::Reader message);

inline capnp::Text::Reader to_wire(const std::string& text) { return {text.c_str(), text.size()}; }
inline std::string from_wire(capnp::Text::Reader text) { return {text.begin(), text.size()}; }

// For a group with a `fault` field, which is null on success.
template <class Builder>
void write_status(Builder group, const Status& status) {
  if (status) return;
  auto fault = group.initFault();
  fault.setKind(static_cast<uint16_t>(status.error().kind));
  fault.setMessage(to_wire(status.error().message));
}

template <class Reader>
Status read_status(Reader group) {
  if (!group.hasFault()) return {};
  const auto fault = group.getFault();
  const auto kind = std::min(static_cast<ErrorKind>(fault.getKind()), ErrorKind::kInternal);
  return failure(kind, "{}", from_wire(fault.getMessage()));
}

}  // namespace cuelight
