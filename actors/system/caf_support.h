#pragma once

#include <caf/allowed_unsafe_message_type.hpp>
#include <caf/logger.hpp>
#include <caf/scheduled_actor.hpp>

#include "cuelight/messages/frame.h"

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#endif

// Frames stay inside the process, or a link writes their words itself, so CAF never serialises one.
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(cuelight::Frame)

namespace cuelight {

// CAF leaves a reference to a system's logger with each thread that makes the system or spawns in it, and the
// system's destructor, if on another thread, waits for all of those. So this must follow each such call.
inline void forget_logger() { caf::logger::set_current_actor_system(nullptr); }

// libcaf is not instrumented, so ThreadSanitizer cannot see the atomics of a mailbox. This tells it the order
// that those give: a send precedes its handler, and one handler of an actor precedes the next.
template <class CafActor>
class TsanVisible : public CafActor {
 public:
  using CafActor::CafActor;

#ifdef __SANITIZE_THREAD__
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
  void in_order(auto handler) {
    __tsan_acquire(this);
    handler();
    __tsan_release(this);
  }
#else
  void in_order(auto handler) { handler(); }
#endif
};

}  // namespace cuelight
