#include "cuelight/actors/link/linked_actor.h"

#include <random>

#include "cuelight/actors/system/scheduler.h"

namespace cuelight {
namespace {

// With `choreDone`.
struct Sequel final : Attachment {
  std::function<void()> call;
};

}  // namespace

uint64_t draw_token() {
  std::random_device source;
  return std::uniform_int_distribution<uint64_t>(1)(source);
}

Link::~Link() {
  if (actor_) send([](auto out) { out.setCloseLink(); });
}

std::span<const Tensor> LinkMessage::cargo() const {
  const std::shared_ptr<Cargo> cargo = frame.attached<Cargo>();
  return cargo ? cargo->tensors : std::span<const Tensor>();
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
      lose(sender(), invalid("it sent a malformed message: {}", exception.getDescription().cStr()).value());
    } catch (const std::bad_alloc&) {
      lose(sender(), unavailable("there was no memory for one of its messages").value());
    }
  }
  if (!is_retired_) settle();
  if (is_retired_ && chores_ == 0) quit();
}

void LinkedActor::handle(RunId run, wire::Message::Reader message, const Frame& frame) {
  if (const ActorRef from = sender()) {
    const Status status =
        message.isLinkDown() ? read_status(message.getLinkDown()) : take({from, message, frame});
    if (!status) lose(from, status.error());
  } else if (message.isChoreDone()) {
    --chores_;
    const std::function<void()> sequel = std::move(frame.attached<Sequel>()->call);
    if (!is_retired_) sequel();
  } else if (!is_retired_) {
    take_own(run, message, frame);
  }
}

void LinkedActor::post(const ActorRef& actor, std::function<void()> sequel) {
  auto attached = std::make_shared<Sequel>();
  attached->call = std::move(sequel);
  actor.send(make_frame(
      {}, [](auto out) { out.setChoreDone(); }, std::move(attached)));
}

void LinkedActor::set_aside(std::function<void()> work) const {
  // Under a run of its own, so that no lent thread takes it: that may be the one that serves all links.
  services_.scheduler.compile(services_.new_run(), std::move(work));
}

}  // namespace cuelight
