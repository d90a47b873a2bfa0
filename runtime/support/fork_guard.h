#pragma once

// A forked child has its parent's memory and descriptors, and only the thread that forked.

namespace cuelight {

// A fork waits until no thread has one, so the child finds nothing half written or locked that is changed
// under one. They nest, and do not exclude each other. Do not block under one.
class ForkGuard {
 public:
  ForkGuard() { enter(); }
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;
  ~ForkGuard() { leave(); }

  static void enter();
  static void leave();
};

// For a Descriptor whose peer or lock waits for it to be closed, which a child's copy would put off.
void close_in_forked_children(int descriptor);
// Closes any descriptor, and undoes the above.
void close_descriptor(int descriptor);

}  // namespace cuelight
