#pragma once

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>

#include <caf/scheduled_actor.hpp>
#endif

namespace cuelight {

#ifdef __SANITIZE_THREAD__
// libcaf is not instrumented, so ThreadSanitizer cannot see the atomics of a mailbox. This tells it the order
// that those give: a send precedes its handler, and one turn of an actor precedes the next.
template <class CafActor>
class TsanVisible : public CafActor {
 public:
  using CafActor::CafActor;
  using CafActor::enqueue;

  void enqueue(caf::mailbox_element_ptr message, caf::execution_unit* unit) override {
    __tsan_release(this);
    CafActor::enqueue(std::move(message), unit);
  }

  caf::resumable::resume_result resume(caf::execution_unit* unit, size_t messages) override {
    __tsan_acquire(this);
    return CafActor::resume(unit, messages);
  }

  // Another thread may resume the actor before resume() has returned, so each handler marks its own end.
  template <class Handler>
  void in_order(Handler handler) {
    __tsan_acquire(this);
    handler();
    __tsan_release(this);
  }
};
#else
template <class CafActor>
class TsanVisible : public CafActor {
 public:
  using CafActor::CafActor;

  template <class Handler>
  void in_order(Handler handler) {
    handler();
  }
};
#endif

}  // namespace cuelight
