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
    const ForkGuard guard;
    const std::lock_guard lock(unshared_mutex);
    if (unshared_descriptors) unshared_descriptors->erase(descriptor);
  }
  ::close(descriptor);
}

}  // namespace cuelight
