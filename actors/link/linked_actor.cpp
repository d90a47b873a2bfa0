#include "cuelight/actors/link/linked_actor.h"

#include <random>

#include "cuelight/actors/system/scheduler.h"

namespace cuelight {
namespace {

struct Continuation final : Attachment {
  explicit Continuation(std::function<void()> function) : call(std::move(function)) {}
  std::function<void()> call;
};
using BackgroundTaskDoneMessage = TypedMessage<wire::Message::BACKGROUND_TASK_DONE,
                                               &wire::Message::Builder::setBackgroundTaskDone, Continuation>;

Status check_payload(wire::Message::Reader message, const Frame& frame) {
  switch (message.which()) {
    case wire::Message::SUBMIT:
    case wire::Message::NOTIFY:
    case wire::Message::ANSWERED:
    case wire::Message::STAGE_PART:
    case wire::Message::WEIGHTS:
    case wire::Message::STATE_VALUE:
    case wire::Message::PART_ADDED:
    case wire::Message::INPUT_IS_NOT_FINITE:
    case wire::Message::NODE_RAN:
    case wire::Message::RUN_ENDED:
    case wire::Message::QUEUE_ITEM:
    case wire::Message::MODEL_OPENED:
    case wire::Message::PING:
      return {};
    default:
      if (tensors_of(frame).empty()) return {};
      return invalid("it sent tensors with the message '{}', which has none", variant_name(message));
  }
}

}  // namespace

uint64_t random_token() {
  std::random_device source;
  return std::uniform_int_distribution<uint64_t>(1)(source);
}

Link::~Link() {
  if (actor_) send([](auto out) { out.setCloseLink(); });
}

Failure LinkMessage::unexpected() const {
  return invalid("it sent an unexpected message '{}'", variant_name(message));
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
    Status status = message.isLinkDown() ? read_status(message.getLinkDown()) : check_payload(message, frame);
    if (status && !message.isLinkDown()) status = handle_link_message({from, message, frame});
    if (!status) handle_link_loss(from, status.error());
  } else if (message.isBackgroundTaskDone()) {
    const std::function<void()> continuation =
        std::move(BackgroundTaskDoneMessage::read(message, frame)->call);
    --pending_callbacks_;
    if (!is_retired_) continuation();
  } else if (!is_retired_) {  // Reminders, cancels and the device's answers may follow a `quit`.
    handle_local(run, message, frame);
  }
}

void LinkedActor::post(const ActorRef& actor, std::function<void()> continuation) {
  actor.send(BackgroundTaskDoneMessage::make({}, std::make_shared<Continuation>(std::move(continuation))));
}

void LinkedActor::wake_by(std::chrono::steady_clock::time_point due) {
  using Clock = std::chrono::steady_clock;
  if (due == Clock::time_point::max() || (next_wake_ > Clock::now() && next_wake_ <= due)) return;
  next_wake_ = due;
  remind(due, check_deadlines_frame());
}

void LinkedActor::run_in_background(std::function<void()> work) const {
  // Under a run of its own, so that no lent thread takes it: that may be the one that serves all links.
  services_.scheduler.compile(services_.new_run(), std::move(work));
}

}  // namespace cuelight
