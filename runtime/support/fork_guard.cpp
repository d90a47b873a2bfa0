#include "cuelight/runtime/support/fork_guard.h"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <atomic>
#include <mutex>
#include <set>

namespace cuelight {
namespace {

// Not a shared_mutex, which does not nest, and which the child could not unlock.
constexpr int kForking = -1;
std::atomic<int> fork_guards = 0;

std::mutex unshared_mutex;
std::set<int>* unshared_descriptors = nullptr;  // Never freed, as threads may outlive static objects.

void before_fork() {
  for (int none = 0; !fork_guards.compare_exchange_weak(none, kForking); none = 0) sched_yield();
}

void after_fork_in_parent() { fork_guards = 0; }

void after_fork_in_child() {
  if (unshared_descriptors) {
    for (const int descriptor : *unshared_descriptors) ::close(descriptor);
    unshared_descriptors->clear();
  }
  fork_guards = 0;
}

// Whether it was among them.
bool forget_unshared(int descriptor) {
  const std::lock_guard lock(unshared_mutex);
  return unshared_descriptors && unshared_descriptors->erase(descriptor) > 0;
}

[[maybe_unused]] const int fork_handlers =
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);

}  // namespace

void ForkGuard::enter() {
  for (;; sched_yield()) {
    for (int count = fork_guards; count != kForking;) {
      if (fork_guards.compare_exchange_weak(count, count + 1)) return;
    }
  }
}

void ForkGuard::leave() { --fork_guards; }

void close_in_forked_children(int descriptor) {
  const ForkGuard guard;
  const std::lock_guard lock(unshared_mutex);
  if (!unshared_descriptors) unshared_descriptors = new std::set<int>;
  unshared_descriptors->insert(descriptor);
}

void close_descriptor(int descriptor) {
  {
    // One guard covers both, as a child that is forked in between would keep it open.
    const ForkGuard guard;
    if (forget_unshared(descriptor)) {
      ::close(descriptor);
      return;
    }
  }
  ::close(descriptor);  // Outside the guard, as closing a large file may take long.
}

}  // namespace cuelight
