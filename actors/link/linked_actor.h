#pragma once

#include "cuelight/actors/link/network.h"
#include "cuelight/actors/system/guarded.h"
#include "cuelight/actors/system/services.h"
#include "cuelight/runtime/support/work_limits.h"

namespace cuelight {

// A number that no other process draws.
uint64_t random_token();

// This end of a link, which it closes.
class Link {
 public:
  Link() = default;
  explicit Link(ActorRef actor) : actor_(std::move(actor)) {}
  Link(Link&&) = default;
  Link& operator=(Link other) noexcept {
    std::swap(actor_, other.actor_);
    return *this;
  }
  ~Link();

  explicit operator bool() const { return static_cast<bool>(actor_); }
  const ActorRef& actor() const { return actor_; }

  // `fill` gets the wire::Message::Builder.
  template <class Fill>
  void send(Fill fill, std::vector<Tensor> tensors = {}) const {
    tensors.empty() ? actor_.send(make_frame({}, fill)) : send_tagged(0, fill, std::move(tensors));
  }
  // For a message that need not wait for earlier ones.
  template <class Fill>
  void send_urgently(Fill fill) const {
    actor_.send(urgent_frame(fill));
  }
  // Like send(), for a frame that withdraw() or the link's end may stop.
  template <class Fill>
  void send_tagged(uint64_t tag, Fill fill, std::vector<Tensor> tensors) const {
    actor_.send(payload_frame(fill, std::make_shared<Payload>(std::move(tensors), tag)));
  }
  void withdraw(uint64_t tag) const {
    send([&](auto out) { out.setWithdraw(tag); });
  }

 private:
  ActorRef actor_;
};

// What has come over a link, or from it.
struct LinkMessage {
  const ActorRef& link;
  wire::Message::Reader message;
  const Frame& frame;

  std::span<const Tensor> payload() const { return tensors_of(frame); }
  // The protocol error for a message that is not valid here.
  Failure unexpected() const;
};

// An actor that owns links. Only they are senders to it, and what they bring is not trusted: it cannot pass
// for a message from this process, and one that is malformed costs only its link.
class LinkedActor : public ProtocolActor {
 public:
  using ProtocolActor::ProtocolActor;
  using ProtocolActor::self;

  void receive(const Frame& frame) final;

  // A function to call once, from any thread. `take` then gets its argument in a handler, unless `owner` has
  // gone.
  template <class T, class Take>
  std::function<void(T)> make_callback(std::weak_ptr<const void> owner, Take take) {
    ++pending_callbacks_;
    return [owner = std::move(owner), take, actor = self()](T value) {
      post(actor, [owner, take, value = std::make_shared<T>(std::move(value))] {
        if (!owner.expired()) take(std::move(*value));
      });
    };
  }

  // Likewise, for the Result of `work`, which is too long for a handler. It is stopped once `owner` has gone.
  template <class Work, class Take>
  void background_task(std::weak_ptr<const void> owner, Work work, Take take) {
    const auto stop_check = [owner] {
      return owner.expired() ? failure(ErrorKind::kCancelled, "nobody waits for it any more") : Status();
    };
    run_in_background([work, stop_check, done = make_callback<decltype(work())>(std::move(owner), take)] {
      done(guarded([&] {
        const LimitScope limits({stop_check});
        return work();
      }));
    });
  }

 protected:
  // It handles no more messages, and quits once all its callbacks have been called.
  void retire() { is_retired_ = true; }
  // Has a `checkDeadlines` come by that time.
  void wake_by(std::chrono::steady_clock::time_point due);

 private:
  // A message from this process. Throws UnexpectedMessage at one that it does not take.
  virtual void handle_local(RunId run, wire::Message::Reader message, const Frame& frame) = 0;
  // Also `linkUp`. A link that it has closed may still bring some. An error ends the link.
  virtual Status handle_link_message(const LinkMessage& incoming) = 0;
  // The link is down, or has to be closed. It may be one that was closed before.
  virtual void handle_link_loss(const ActorRef& link, const Error& why) = 0;
  // After each message.
  virtual void after_message() {}

  void handle(RunId run, wire::Message::Reader message, const Frame& frame) final;
  static void post(const ActorRef& actor, std::function<void()> continuation);
  void run_in_background(std::function<void()> work) const;

  size_t pending_callbacks_ = 0;
  bool is_retired_ = false;
  std::chrono::steady_clock::time_point next_wake_;
};

}  // namespace cuelight
