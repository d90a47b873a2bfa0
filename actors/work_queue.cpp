#include "cuelight/actors/work_queue.h"

#include <pthread.h>

#include <utility>

namespace cuelight {

WorkQueue::WorkQueue(const char* thread_name, size_t most_threads, size_t first_threads)
    : thread_name_(thread_name), most_threads_(most_threads) {
  while (threads_.size() < first_threads) add_thread();
}

void WorkQueue::add_thread() {
  pthread_setname_np(threads_.emplace_back(&WorkQueue::serve, this).native_handle(), thread_name_);
}

void WorkQueue::push(std::function<void()> work) {
  const std::lock_guard lock(mutex_);
  if (!stopping_ && busy_threads_ + queue_.size() >= threads_.size() && threads_.size() < most_threads_)
    add_thread();
  queue_.push_back(std::move(work));
  changed_.notify_one();
}

void WorkQueue::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
    changed_.notify_all();
  }
  for (std::thread& thread : threads_) {
    if (thread.joinable()) thread.join();
  }
}

void WorkQueue::serve() {
  for (std::unique_lock lock(mutex_);; --busy_threads_) {
    changed_.wait(lock, [this] { return stopping_ || !queue_.empty(); });
    if (queue_.empty()) return;
    std::function<void()> work = std::move(queue_.front());
    queue_.pop_front();
    ++busy_threads_;
    lock.unlock();
    std::exchange(work, nullptr)();
    lock.lock();
  }
}

}  // namespace cuelight
