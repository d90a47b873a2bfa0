#pragma once

#include <functional>
#include <memory>

namespace cuelight {

// Threads that sleep until they are given work, and begin it in order. They start as they are needed.
class WorkQueue {
 public:
  explicit WorkQueue(const char* thread_name, size_t most_threads = 1, size_t first_threads = 1);
  WorkQueue(const WorkQueue&) = delete;
  WorkQueue& operator=(const WorkQueue&) = delete;
  ~WorkQueue() { stop(); }

  void push(std::function<void()> work);
  // Returns when the queue is empty and the threads have ended. If one of them calls this, it does the rest
  // later.
  void stop();

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;
};

}  // namespace cuelight
