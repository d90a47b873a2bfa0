#pragma once

// The public API for bounded queues of tensors, and for models that run from queue to queue.

#include "cuelight/actors/cuelight.h"

namespace cuelight {

// When a blocking call gives up, with kTimedOut or kCancelled. A broken stream is never of those kinds.
struct WaitOptions {
  std::chrono::nanoseconds timeout = std::chrono::nanoseconds::max();
  std::stop_token cancel;
};

struct QueueItem {
  Result<Tensor> tensor;  // Or the error of the run that was to make it; the stream goes on after that.
  bool is_end = false;    // Not an item: the queue is closed and empty.
};

// A stream of tensors, first in, first out. Copies are the same queue.
class Queue {
 public:
  struct State;
  explicit Queue(std::shared_ptr<State> state) : state_(std::move(state)) {}
  const State& state() const { return *state_; }

  static Result<Queue> create(size_t capacity);
  // One to pop from, which one other process pushes into. `listen` is "HOST:PORT", where port 0 picks a free
  // one. `runtime` gives the keys and the log level.
  static Result<Queue> offer(size_t capacity, const std::string& listen, const RuntimeOptions& runtime = {});
  // That process's handle, to push into and close. If its last copy goes before a close, the stream breaks.
  static Result<Queue> connect(const std::string& address, const RuntimeOptions& runtime = {});

  // "HOST:PORT", with the port that it got. Empty for a queue in one process.
  const std::string& address() const;

  // Waits for room. A tensor that owns no memory is copied; any other is shared, and may not be written
  // again.
  Status push(const Tensor& tensor, const WaitOptions& wait = {}) const;
  // False if it is full.
  Result<bool> try_push(const Tensor& tensor) const;
  // Waits for an item or the end.
  Result<QueueItem> pop(const WaitOptions& wait = {}) const;
  // None if pop() would wait.
  Result<std::optional<QueueItem>> try_pop() const;

  // Ends the stream after what has been pushed. Across processes, it waits until all that has arrived.
  Status close(const WaitOptions& wait = {}) const;
  // Breaks the stream, from either end, unless it has ended. Pushes fail, and pops do once it is empty.
  void abort(const std::string& why) const;

 private:
  std::shared_ptr<State> state_;
};

struct QueuePort {
  std::string name;  // Of the model's input or output. If empty, the one at this place in the list.
  Queue queue;
};

struct QueueOptions {
  static constexpr size_t kMostRunsInFlight = 4096;  // Far below the runs that a model lets be pending.

  size_t runs_in_flight = 4;                                // Counts results that wait for room too.
  std::chrono::nanoseconds timeout = RunOptions().timeout;  // Of each run.
};

// Runs a model on one item of each input queue at a time, and pushes the results in the same order. The end
// of the inputs closes the outputs, and a stream that breaks breaks the others. Copies share it; the last one
// stops it.
class QueueBinding {
 public:
  struct State;
  explicit QueueBinding(std::shared_ptr<State> state) : state_(std::move(state)) {}

  // Each input that has no default needs one queue. An output may have any number.
  static Result<QueueBinding> start(const Model& model, const std::vector<QueuePort>& inputs,
                                    const std::vector<QueuePort>& outputs, const QueueOptions& options = {});

  // Until it has closed its outputs, or says what broke them.
  Status wait(const WaitOptions& wait = {}) const;
  // Cancels its runs, drops the items that it has taken, and breaks all its queues. Returns once it has
  // ended.
  void stop() const;

 private:
  std::shared_ptr<State> state_;
};

}  // namespace cuelight
