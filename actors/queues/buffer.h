#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>

#include "cuelight/actors/queue.h"

namespace cuelight {

// WaitOptions, counted from now.
class WaitLimit {
 public:
  explicit WaitLimit(const WaitOptions& wait);

  // `awaited` ends the sentence of the error. A stop goes first, so that it ends a loop which never waits.
  Status wait(std::condition_variable_any& changed, std::unique_lock<std::mutex>& lock,
              std::string_view awaited, const std::function<bool()>& is_over) const;

 private:
  Instant deadline_;
  std::stop_token cancel_;
};

// The items of a queue that are in this process. A push takes a slot, and a pop frees it. Across a link, the
// free slots of the popping end's buffer move to the pushing end's, so that the two hold one capacity.
class QueueBuffer {
 public:
  explicit QueueBuffer(size_t capacity) : free_slots_(capacity) {}

  // Takes no slot.
  Status await_free_slot(const WaitLimit& limit);
  Status push(Result<Tensor> item, const WaitLimit& limit);
  Result<QueueItem> pop(const WaitLimit& limit);
  Result<std::optional<QueueItem>> try_pop();

  // With a success it is closed, and with an error broken. The first end stands, and is returned.
  Status end(Status how);
  // The error that broke it.
  Status health() const;

  // For the pushing end of a link.
  struct Batch {
    std::deque<Result<Tensor>> items;
    std::optional<Status> end;
  };
  Batch take_all();
  void add_credit(size_t slots);
  // For the popping end.
  size_t take_credit();
  void push_with_credit(Result<Tensor> item);

  // `changed` is called under the lock, after each push, pop and end, until unwatch().
  void watch(const void* watcher, std::function<void()> changed);
  void unwatch(const void* watcher);

 private:
  Status await_free_slot(std::unique_lock<std::mutex>& lock, const WaitLimit& limit);
  Result<QueueItem> take_next();
  void notify_changed();

  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Result<Tensor>> items_;
  size_t free_slots_;
  std::optional<Status> end_;
  std::map<const void*, std::function<void()>> watchers_;
};

// A Status that is set once, and that threads wait for.
class Outcome {
 public:
  // All but the first call do nothing.
  void set(Status status);
  Status await(const WaitLimit& limit, std::string_view awaited);

 private:
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::optional<Status> status_;
};

}  // namespace cuelight
