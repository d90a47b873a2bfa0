#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cuelight/actors/system/actor.h"
#include "cuelight/messages/protocol.h"
#include "cuelight/runtime/tensor/tensor.h"

namespace cuelight {

// The one attachment that crosses a link. The link keeps the tensors until it has sent them.
struct Payload final : Attachment {
  explicit Payload(std::vector<Tensor> tensors = {}, uint64_t tag = 0)
      : tensors(std::move(tensors)), tag(tag) {}
  Payload(const Payload&) = delete;
  Payload& operator=(const Payload&) = delete;
  ~Payload() override {
    if (on_end) on_end();
  }

  std::vector<Tensor> tensors;
  size_t dropped_bytes = 0;  // If they were past the receiver's limit. It then has no tensors.
  // These stay with the sender. The functions are called on any thread.
  uint64_t tag;  // For `withdraw`; 0 is none.
  std::function<void()> on_withdrawn;
  std::function<void()> on_end;
};

// Many variants have a payload, so these are no TypedMessage. LinkedActor checks which variant brings one.
template <class Fill>
Frame payload_frame(Fill fill, std::shared_ptr<Payload> payload) {
  return make_frame({}, fill, std::move(payload));
}
// Null if the frame has none.
inline std::shared_ptr<Payload> payload_of(const Frame& frame) { return frame.attached<Payload>(); }
// They last as long as the frame.
inline std::span<const Tensor> tensors_of(const Frame& frame) {
  const std::shared_ptr<Payload> payload = payload_of(frame);
  return payload ? payload->tensors : std::span<const Tensor>();
}

// With a frame that is to overtake those that wait on the link, and even one that is half sent.
struct Urgent final : Attachment {};

template <class Fill>
Frame urgent_frame(Fill fill) {
  return make_frame({}, fill, std::make_shared<Urgent>());
}
inline bool is_urgent(const Frame& frame) { return frame.attached<Urgent>() != nullptr; }

// Makes links. A link is an actor with an owner at each end. A frame that is sent to it comes to the other
// end's owner, whole and in order, unless it is withdrawn or urgent. Its sender is that end's link, and it
// may be malformed below its root.
//
// An owner first gets `linkUp`, and in the end exactly one `linkDown`, unless it sent `closeLink`. That is
// all that it gets of a dial that failed. A peer that dies, stops or is cut off makes a `linkDown` within
// seconds, unless the owner has sent `setGrace`.
class Network {
 public:
  // Its links have been closed.
  virtual ~Network() = default;

  // Returns at once, also in a handler. Frames may be sent before `linkUp`.
  virtual ActorRef dial(const std::string& address, const ActorRef& owner) = 0;

  class Listener {
   public:
    // No `linkUp` is sent once this has returned. Links that are up stay so.
    virtual ~Listener() = default;
    // "HOST:PORT", with the port that it got.
    virtual std::string address() const = 0;
  };
  // Peers that are refused never reach `owner`.
  virtual Result<std::unique_ptr<Listener>> listen(const std::string& address, const ActorRef& owner) = 0;

  // Whether the processes at the ends of a link can share memory, if they are on one host.
  virtual bool can_share_memory() const { return false; }

  // Of one frame, on the links of the listeners that it makes from now on.
  size_t most_payload_bytes = SIZE_MAX;
};

}  // namespace cuelight
