#pragma once

#include "cuelight/actors/queues/buffer.h"

namespace cuelight {

struct Queue::State {
  // What joins the buffer to the one in the other process, for as long as it lasts.
  class Bridge {
   public:
    virtual ~Bridge() = default;
    // Until the other process has all that was pushed, and the end.
    virtual Status await_delivery(const WaitLimit& limit) = 0;
  };
  enum class Side : uint8_t { kBoth, kPushing, kPopping };

  explicit State(size_t capacity) : buffer(std::make_shared<QueueBuffer>(capacity)) {}

  Status check_pushable() const;
  Status check_poppable() const;

  std::shared_ptr<QueueBuffer> buffer;
  Side side = Side::kBoth;
  std::string address;
  std::unique_ptr<Bridge> bridge;  // Null in one process.
};

Status check_capacity(size_t capacity);

}  // namespace cuelight
