#pragma once

#include <string>
#include <vector>

#include "cuelight/actors/actor.h"
#include "cuelight/messages/result.h"
#include "cuelight/runtime/tensor/tensor.h"

namespace cuelight {

// The one attachment that crosses a link. The link keeps the tensors until it has sent them.
struct Cargo final : Attachment {
  explicit Cargo(std::vector<Tensor> tensors) : tensors(std::move(tensors)) {}
  std::vector<Tensor> tensors;
};

// Makes links. A link is an actor with an owner at each end. A frame that is sent to it comes to the other
// end's owner, whole and in order, with that end's link as its sender. It may be malformed below its root.
//
// An owner first gets `linkUp`, and in the end exactly one `linkDown`, unless it sent `closeLink`. That is
// all that it gets of a dial that failed. A peer that dies, stops or is cut off makes a `linkDown` within
// seconds.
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
};

}  // namespace cuelight
