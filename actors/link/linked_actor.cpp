#include "cuelight/actors/link/linked_actor.h"

#include <random>

#include "cuelight/actors/system/scheduler.h"

namespace cuelight {
namespace {

// With `backgroundTaskDone`.
struct Continuation final : Attachment {
  std::function<void()> call;
};

}  // namespace

uint64_t random_token() {
  std::random_device source;
  return std::uniform_int_distribution<uint64_t>(1)(source);
}

Link::~Link() {
  if (actor_) send([](auto out) { out.setCloseLink(); });
}

std::span<const Tensor> LinkMessage::payload() const {
  const std::shared_ptr<Payload> payload = frame.attached<Payload>();
  return payload ? payload->tensors : std::span<const Tensor>();
}

Failure LinkMessage::unexpected() const {
  return invalid("it sent a message of kind {}, which has no place there", static_cast<int>(message.which()));
}

void LinkedActor::receive(const Frame& frame) {
  if (!sender()) {
    ProtocolActor::receive(frame);
  } else if (!is_retired_) {
    try {
      ProtocolActor::receive(frame);
    } catch (const kj::Exception& exception) {
      handle_link_loss(sender(),
                       invalid("it sent a malformed message: {}", exception.getDescription().cStr()).value());
    } catch (const std::bad_alloc&) {
      handle_link_loss(sender(), unavailable("there was no memory for one of its messages").value());
    }
  }
  if (!is_retired_) after_message();
  if (is_retired_ && pending_callbacks_ == 0) quit();
}

void LinkedActor::handle(RunId run, wire::Message::Reader message, const Frame& frame) {
  if (const ActorRef from = sender()) {
    const Status status = message.isLinkDown() ? read_status(message.getLinkDown())
                                               : handle_link_message({from, message, frame});
    if (!status) handle_link_loss(from, status.error());
  } else if (message.isBackgroundTaskDone()) {
    --pending_callbacks_;
    const std::function<void()> continuation = std::move(frame.attached<Continuation>()->call);
    if (!is_retired_) continuation();
  } else if (!is_retired_) {
    handle_local(run, message, frame);
  }
}

void LinkedActor::post(const ActorRef& actor, std::function<void()> continuation) {
  auto attached = std::make_shared<Continuation>();
  attached->call = std::move(continuation);
  actor.send(make_frame(
      {}, [](auto out) { out.setBackgroundTaskDone(); }, std::move(attached)));
}

void LinkedActor::run_in_background(std::function<void()> work) const {
  // Under a run of its own, so that no lent thread takes it: that may be the one that serves all links.
  services_.scheduler.compile(services_.new_run(), std::move(work));
}

}  // namespace cuelight
