#pragma once

#include <functional>
#include <stdexcept>

#include "cuelight/messages/protocol.h"

namespace cuelight {

// Thrown in a handler, before it has changed anything. ProtocolActor::receive() reports it.
struct UnexpectedMessage : std::logic_error {
  explicit UnexpectedMessage(const char* why = "it takes no such message") : logic_error(why) {}
};

// Pairs a variant of wire::Message with the type that is attached to it. `kSelect` is the builder's method
// for that variant:
//   using QuitModel = TypedMessage<wire::Message::QUIT, &wire::Message::Builder::setQuit, Reply<void>>;
template <wire::Message::Which kVariant, auto kSelect, class T>
struct TypedMessage {
  // `content` is the variant's value or, for a group or a struct, a function that fills its builder.
  template <class Content = capnp::Void>
  static Frame make(RunId run, std::shared_ptr<T> attachment, Content content = {}) {
    const auto fill = [&](wire::Message::Builder out) {
      if constexpr (std::is_invocable_v<decltype(kSelect), wire::Message::Builder&>) {
        content((out.*kSelect)());
      } else {
        (out.*kSelect)(content);
      }
    };
    return make_frame(run, fill, std::move(attachment));
  }

  // Never null. Throws UnexpectedMessage at another variant, or unless a T is attached.
  static std::shared_ptr<T> read(wire::Message::Reader message, const Frame& frame) {
    std::shared_ptr<T> attachment = read_optional(message, frame);
    if (!attachment) throw UnexpectedMessage("its attachment is missing");
    return attachment;
  }

  // Likewise, but null if nothing is attached.
  static std::shared_ptr<T> read_optional(wire::Message::Reader message, const Frame& frame) {
    if (message.which() != kVariant) throw UnexpectedMessage("it was read as another kind of message");
    std::shared_ptr<T> attachment = frame.attached<T>();
    if (!attachment && frame.attachment()) throw UnexpectedMessage("its attachment has the wrong type");
    return attachment;
  }
};

// The attachment of a message whose sender waits for one result.
template <class T>
struct Reply : Attachment {
  explicit Reply(std::function<void(Result<T>)> callback = nullptr) : answer(std::move(callback)) {}

  // Lets go of the callback too, so that what it holds does not last as long as the frame.
  void finish(Result<T> result) { std::exchange(answer, nullptr)(std::move(result)); }
  void fail(const Error& error) override {
    if (answer) finish(Failure(error));
  }

  std::function<void(Result<T>)> answer;
};

}  // namespace cuelight
