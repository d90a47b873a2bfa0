// A child that is forked while another thread initialises a function's static object would wait for that
// thread for ever. The linker sends all of this module's initialisations here, so that a fork waits instead.

#include <cxxabi.h>

#include "cuelight/runtime/support/fork_guard.h"

extern "C" {

int __real___cxa_guard_acquire(abi::__guard* guard);
void __real___cxa_guard_release(abi::__guard* guard);
void __real___cxa_guard_abort(abi::__guard* guard);

int __wrap___cxa_guard_acquire(abi::__guard* guard) {
  cuelight::ForkGuard::enter();
  const int must_initialise = __real___cxa_guard_acquire(guard);
  if (!must_initialise) cuelight::ForkGuard::leave();
  return must_initialise;
}

void __wrap___cxa_guard_release(abi::__guard* guard) {
  __real___cxa_guard_release(guard);
  cuelight::ForkGuard::leave();
}

void __wrap___cxa_guard_abort(abi::__guard* guard) {
  __real___cxa_guard_abort(guard);
  cuelight::ForkGuard::leave();
}
}
