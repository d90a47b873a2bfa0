#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace cuelight {

// Threads that sleep until they are given work, and begin it in order. They start as they are needed.
class WorkQueue {
 public:
  explicit WorkQueue(const char* thread_name, size_t most_threads = 1, size_t first_threads = 1);
  ~WorkQueue() { stop(); }

  void push(std::function<void()> work);
  // Returns when the queue is empty and the threads have ended.
  void stop();

 private:
  void add_thread();
  void serve();

  const char* thread_name_;
  size_t most_threads_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> queue_;
  bool stopping_ = false;
  size_t busy_threads_ = 0;
  std::vector<std::thread> threads_;
};

}  // namespace cuelight
