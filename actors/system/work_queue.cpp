#include "cuelight/actors/system/work_queue.h"

#include <pthread.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace cuelight {

struct WorkQueue::Shared : std::enable_shared_from_this<Shared> {
  void add_thread() {
    pthread_setname_np(threads.emplace_back(&Shared::serve, shared_from_this()).native_handle(), thread_name);
  }

  void serve() {
    for (std::unique_lock lock(mutex);; --busy_threads) {
      changed.wait(lock, [this] { return is_stopping || !queue.empty(); });
      if (queue.empty()) return;
      std::function<void()> work = std::move(queue.front());
      queue.pop_front();
      ++busy_threads;
      lock.unlock();
      std::exchange(work, nullptr)();
      lock.lock();
    }
  }

  const char* thread_name = nullptr;
  size_t most_threads = 1;
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<std::function<void()>> queue;
  bool is_stopping = false;
  size_t busy_threads = 0;
  std::vector<std::thread> threads;
};

WorkQueue::WorkQueue(const char* thread_name, size_t most_threads, size_t first_threads)
    : shared_(std::make_shared<Shared>()) {
  shared_->thread_name = thread_name;
  shared_->most_threads = most_threads;
  while (shared_->threads.size() < first_threads) shared_->add_thread();
}

void WorkQueue::push(std::function<void()> work) {
  Shared& shared = *shared_;
  const std::lock_guard lock(shared.mutex);
  const bool all_have_work = shared.busy_threads + shared.queue.size() >= shared.threads.size();
  if (!shared.is_stopping && all_have_work && shared.threads.size() < shared.most_threads)
    shared.add_thread();
  shared.queue.push_back(std::move(work));
  shared.changed.notify_one();
}

void WorkQueue::stop() {
  std::vector<std::thread> threads;
  {
    const std::lock_guard lock(shared_->mutex);
    shared_->is_stopping = true;
    shared_->changed.notify_all();
    threads.swap(shared_->threads);
  }
  for (std::thread& thread : threads)
    thread.get_id() == std::this_thread::get_id() ? thread.detach() : thread.join();
}

}  // namespace cuelight
