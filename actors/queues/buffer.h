#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>

#include "cuelight/actors/queue.h"

namespace cuelight {

// WaitOptions, counted from now.
class Patience {
 public:
  explicit Patience(const WaitOptions& wait);

  // `awaited` ends the sentence of the error. A stop goes first, so that it ends a loop which never waits.
  Status wait(std::condition_variable_any& changed, std::unique_lock<std::mutex>& lock,
              std::string_view awaited, const std::function<bool()>& is_over) const;

 private:
  Instant deadline_;
  std::stop_token cancel_;
};

// The items of a queue that are in this process. A push takes a place, and a pop frees it. Across a link, the
// free places of the popping end's buffer move to the pushing end's, so that the two hold one capacity.
class QueueBuffer {
 public:
  explicit QueueBuffer(size_t room) : room_(room) {}

  // Takes no place.
  Status await_room(const Patience& patience);
  Status push(Result<Tensor> item, const Patience& patience);
  Result<QueueItem> pop(const Patience& patience);
  Result<std::optional<QueueItem>> try_pop();

  // With a success it is closed, and with an error broken. The first end stands, and is returned.
  Status end(Status how);
  // The error that broke it.
  Status health() const;

  // For the pushing end of a link.
  struct Shipment {
    std::deque<Result<Tensor>> items;
    std::optional<Status> end;
  };
  Shipment take_all();
  void add_room(size_t places);
  // For the popping end.
  size_t take_room();
  void put_in_lent_place(Result<Tensor> item);

  // `changed` is called under the lock, after each push, pop and end, until unwatch().
  void watch(const void* watcher, std::function<void()> changed);
  void unwatch(const void* watcher);

 private:
  Status await_room(std::unique_lock<std::mutex>& lock, const Patience& patience);
  Result<QueueItem> take_next();
  void announce();

  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Result<Tensor>> items_;
  size_t room_;
  std::optional<Status> end_;
  std::map<const void*, std::function<void()>> watchers_;
};

// A Status that is set once, and that threads wait for.
class Outcome {
 public:
  // All but the first call do nothing.
  void set(Status status);
  Status await(const Patience& patience, std::string_view awaited);

 private:
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::optional<Status> status_;
};

// So that nobody takes it for the end of their own wait, and tries again for ever.
Failure as_breakage(Error error);

}  // namespace cuelight
