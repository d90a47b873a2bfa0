#include "cuelight/actors/api/check_tensor.h"
#include "cuelight/actors/queues/queue_state.h"
#include "cuelight/actors/system/guarded.h"

namespace cuelight {

Status check_capacity(size_t capacity) {
  return capacity > 0 ? Status() : invalid("a queue's capacity must be at least 1");
}

Status Queue::State::check_pushable() const {
  if (side != Side::kPopping) return {};
  return invalid("the queue is offered at {}, so only the process that connects to it pushes and closes",
                 address);
}

Status Queue::State::check_poppable() const {
  if (side != Side::kPushing) return {};
  return invalid("the queue is at {}, and only the process that offers it pops", address);
}

Result<Queue> Queue::create(size_t capacity) {
  CUELIGHT_TRY(check_capacity(capacity));
  return guarded([&]() -> Result<Queue> { return Queue(std::make_shared<State>(capacity)); });
}

const std::string& Queue::address() const { return state_->address; }

Status Queue::push(const Tensor& tensor, const WaitOptions& wait) const {
  return guarded([&]() -> Status {
    CUELIGHT_TRY(state_->check_pushable());
    CUELIGHT_TRY(check_tensor(tensor));
    const WaitLimit limit(wait);
    if (tensor.has_owner()) return state_->buffer->push(tensor, limit);
    CUELIGHT_TRY(state_->buffer->await_free_slot(limit));  // A push that gives up should not have copied.
    CUELIGHT_ASSIGN(Tensor copy, Tensor::copy_of(tensor.type(), tensor.bytes()));
    return state_->buffer->push(std::move(copy), limit);
  });
}

Result<bool> Queue::try_push(const Tensor& tensor) const {
  const Status pushed = push(tensor, {.timeout = {}});
  if (!pushed && pushed.error().kind != ErrorKind::kTimedOut) return Failure(pushed.error());
  return pushed.has_value();
}

Result<QueueItem> Queue::pop(const WaitOptions& wait) const {
  return guarded([&]() -> Result<QueueItem> {
    CUELIGHT_TRY(state_->check_poppable());
    return state_->buffer->pop(WaitLimit(wait));
  });
}

Result<std::optional<QueueItem>> Queue::try_pop() const {
  return guarded([&]() -> Result<std::optional<QueueItem>> {
    CUELIGHT_TRY(state_->check_poppable());
    return state_->buffer->try_pop();
  });
}

Status Queue::close(const WaitOptions& wait) const {
  return guarded([&]() -> Status {
    CUELIGHT_TRY(state_->check_pushable());
    CUELIGHT_TRY(state_->buffer->end({}));
    return state_->bridge ? state_->bridge->await_delivery(WaitLimit(wait)) : Status();
  });
}

void Queue::abort(const std::string& why) const {
  std::ignore = guarded([&] { return state_->buffer->end(unavailable("the queue was aborted: {}", why)); });
}

}  // namespace cuelight
