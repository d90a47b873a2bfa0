#include <pthread.h>

#include <set>
#include <thread>
#include <utility>
#include <variant>

#include "cuelight/actors/api/port_finder.h"
#include "cuelight/actors/queues/queue_state.h"
#include "cuelight/actors/system/guarded.h"
#include "cuelight/runtime/support/printable.h"

namespace cuelight {

// A binding's queues, matched to its model's ports.
struct QueueWiring {
  struct Output {
    size_t port = 0;  // Among ModelInfo's.
    Queue queue;
  };

  std::vector<QueuePort> inputs;  // All have names.
  std::vector<Output> outputs;
};

namespace {

Result<size_t> port_for_queue(std::string_view role, const std::vector<Port>& ports, const std::string& name,
                              size_t place) {
  if (!name.empty()) {
    const std::string missing = fmt::format("a queue is given for '{{}}', which is no {}", role);
    return PortFinder(ports, missing).find(name);
  }
  if (place < ports.size()) return place;
  return invalid("{} queue {} has no name, and there is no {} at that place", role, place, role);
}

Result<QueueWiring> wire_queues(const ModelInfo& model, const std::vector<QueuePort>& inputs,
                                const std::vector<QueuePort>& outputs) {
  QueueWiring wiring;
  std::set<const Queue::State*> queues;
  std::vector<bool> is_fed(model.inputs.size());
  for (const auto& [name, queue] : inputs) {
    CUELIGHT_ASSIGN(const size_t port, port_for_queue("input", model.inputs, name, wiring.inputs.size()));
    CUELIGHT_TRY(queue.state().check_poppable());
    if (is_fed[port])
      return invalid("two queues are given for input '{}'", printable(model.inputs[port].name));
    is_fed[port] = true;
    queues.insert(&queue.state());
    wiring.inputs.push_back({model.inputs[port].name, queue});
  }
  for (size_t port = 0; port < is_fed.size(); ++port) {
    if (!is_fed[port] && model.inputs[port].is_required())
      return invalid("input '{}' has no queue", printable(model.inputs[port].name));
  }
  if (inputs.empty()) return invalid("it needs an input queue, as nothing else starts a run");
  for (const auto& [name, queue] : outputs) {
    CUELIGHT_ASSIGN(const size_t port, port_for_queue("output", model.outputs, name, wiring.outputs.size()));
    CUELIGHT_TRY(queue.state().check_pushable());
    queues.insert(&queue.state());
    wiring.outputs.push_back({port, queue});
  }
  if (queues.size() < inputs.size() + outputs.size())
    return invalid("a queue is given twice; give each its own, and feed an output back with a state tensor");
  return wiring;
}

}  // namespace

// Two threads, which sleep while there is nothing to do. The feeder starts runs, and never blocks on a queue,
// so it sees at once that any of them has broken. The deliverer waits for the oldest run, and then for a free
// slot. Neither uses run callbacks, since a caller's callback that pushes into a full queue holds up all
// others.
struct QueueBinding::State {
 public:
  State(Model model, QueueWiring wiring, const QueueOptions& options)
      : model_(std::move(model)),
        name_(fmt::format("model '{}'", printable(model_.info().name))),
        wiring_(std::move(wiring)),
        options_(options),
        row_(wiring_.inputs.size()) {
    for (const QueuePort& input : wiring_.inputs) buffers_.push_back(input.queue.state().buffer.get());
    for (const QueueWiring::Output& output : wiring_.outputs)
      buffers_.push_back(output.queue.state().buffer.get());
  }

  ~State() {
    if (!deliverer_.joinable()) return;
    stop();
    deliverer_.join();
  }

  void start() {
    deliverer_ = std::thread([this] {
      pthread_setname_np(pthread_self(), "cuelight.push");
      finish(guarded([this] {
        start_feeder();
        return deliver();
      }));
    });
  }

  Status wait(const WaitOptions& wait) { return outcome_.await(WaitLimit(wait), name_); }

  void stop() {
    halt(unavailable("the queues of {} were stopped", name_).value());
    std::ignore = outcome_.await(WaitLimit({}), name_);
  }

 private:
  // A run, or the error that came in place of one of its inputs.
  using InFlight = std::variant<PendingRun, Error>;

  // A buffer calls this under its lock, so no buffer may be used under `mutex_`.
  void wake_feeder() {
    const std::lock_guard lock(mutex_);
    has_changes_ = true;
    feeder_woken_.notify_one();
  }

  // Gives up what is in flight. The first reason stands.
  void halt(const Error& why) {
    {
      const std::lock_guard lock(mutex_);
      if (!halted_by_) halted_by_ = why;
      deliverer_woken_.notify_one();
    }
    halting_.request_stop();
  }

  // ---- The feeder.

  void feed() {
    while (await_changes()) {
      const Status fed = guarded([this] { return look_at_queues(); });
      if (!fed) halt(fed.error());
    }
  }

  bool await_changes() {
    std::unique_lock lock(mutex_);
    feeder_woken_.wait(lock, [this] { return has_changes_ || is_finishing_; });
    has_changes_ = false;
    return !is_finishing_;
  }

  bool may_start_run() {
    const std::lock_guard lock(mutex_);
    return !inputs_end_ && !halted_by_ && in_flight_.size() < options_.runs_in_flight;
  }

  Status look_at_queues() {
    for (const QueueWiring::Output& output : wiring_.outputs)
      CUELIGHT_TRY(output.queue.state().buffer->health());
    while (may_start_run()) {
      const Result<bool> is_whole = fill_row();
      if (is_whole && !*is_whole) break;
      if (!is_whole) {
        end_inputs(Failure(is_whole.error()));
      } else if (row_.front()->is_end) {
        end_inputs({});
      } else {
        start_run();
      }
    }
    return {};
  }

  // Whether each input has an item now, or each has ended.
  Result<bool> fill_row() {
    const QueuePort* ended = nullptr;
    const QueuePort* going_on = nullptr;
    for (size_t index = 0; index < row_.size(); ++index) {
      const QueuePort& input = wiring_.inputs[index];
      if (!row_[index]) {
        CUELIGHT_ASSIGN(row_[index], input.queue.state().buffer->try_pop());
      }
      if (row_[index]) (row_[index]->is_end ? ended : going_on) = &input;
    }
    if (ended && going_on) {
      return invalid("{}: the queue of input '{}' ended after {} items, but that of '{}' has more", name_,
                     printable(ended->name), rows_taken_, printable(going_on->name));
    }
    return std::ranges::all_of(row_, [](const auto& item) { return item.has_value(); });
  }

  void start_run() {
    std::vector<NamedTensor> inputs;
    std::optional<Error> passed_on;
    for (size_t index = 0; index < row_.size(); ++index) {
      Result<Tensor> tensor = std::move(std::exchange(row_[index], std::nullopt)->tensor);
      if (tensor) inputs.push_back({wiring_.inputs[index].name, std::move(*tensor)});
      if (!tensor && !passed_on) passed_on = std::move(tensor.error());
    }
    ++rows_taken_;
    const RunOptions options{.timeout = options_.timeout, .cancel = halting_.get_token()};
    InFlight entry = passed_on ? InFlight(std::move(*passed_on)) : InFlight(model_.submit(inputs, options));
    const std::lock_guard lock(mutex_);
    in_flight_.push_back(std::move(entry));
    deliverer_woken_.notify_one();
  }

  // The other producers see a break at once. What is in flight is still delivered.
  void end_inputs(const Status& how) {
    for (const QueuePort& input : wiring_.inputs) std::ignore = input.queue.state().buffer->end(how);
    const std::lock_guard lock(mutex_);
    inputs_end_ = how;
    deliverer_woken_.notify_one();
  }

  // ---- The deliverer.

  void start_feeder() {
    for (QueueBuffer* buffer : buffers_) buffer->watch(this, [this] { wake_feeder(); });
    feeder_ = std::thread([this] { feed(); });
    pthread_setname_np(feeder_.native_handle(), "cuelight.pop");
  }

  Status deliver() {
    for (uint64_t item = 0;; ++item) {
      std::unique_lock lock(mutex_);
      deliverer_woken_.wait(lock, [this] { return !in_flight_.empty() || inputs_end_ || halted_by_; });
      if (halted_by_) return Failure(*halted_by_);
      if (in_flight_.empty()) break;
      const InFlight& entry = in_flight_.front();  // It counts until it is delivered.
      lock.unlock();
      CUELIGHT_TRY(push_results(result_of(entry, item)));
      lock.lock();
      in_flight_.pop_front();
      has_changes_ = true;
      feeder_woken_.notify_one();
    }
    CUELIGHT_TRY(Status(*inputs_end_));
    for (const QueueWiring::Output& output : wiring_.outputs)
      CUELIGHT_TRY(output.queue.close({.cancel = halting_.get_token()}));
    return {};
  }

  Result<Outputs> result_of(const InFlight& entry, uint64_t item) const {
    if (const auto* error = std::get_if<Error>(&entry)) return Failure(*error);
    Result<Outputs> outputs = std::get<PendingRun>(entry).get();
    return outputs ? std::move(outputs) : within(fmt::format("{}, item {}", name_, item), outputs.error());
  }

  Status push_results(const Result<Outputs>& results) const {
    if (!results && wiring_.outputs.empty()) return Failure(results.error());  // Nobody else would see it.
    const WaitLimit until_halted({.cancel = halting_.get_token()});
    for (const auto& [port, queue] : wiring_.outputs) {
      const Result<Tensor> item = results ? Result<Tensor>((*results)[port]) : Failure(results.error());
      const Status pushed = queue.state().buffer->push(item, until_halted);
      if (pushed) continue;
      CUELIGHT_TRY(queue.state().buffer->health());
      return within(fmt::format("{}, output '{}'", name_, printable(model_.info().outputs[port].name)),
                    pushed.error());
    }
    return {};
  }

  void finish(Status how) {
    if (!how) halt(how.error());
    {
      const std::lock_guard lock(mutex_);
      if (!how) how = Failure(*halted_by_);
      is_finishing_ = true;
      feeder_woken_.notify_one();
    }
    if (feeder_.joinable()) feeder_.join();
    for (QueueBuffer* buffer : buffers_) {
      buffer->unwatch(this);
      if (!how) std::ignore = buffer->end(how);
    }
    row_.clear();
    for (const InFlight& entry : std::exchange(in_flight_, {})) {
      if (const auto* run = std::get_if<PendingRun>(&entry)) run->wait_for(std::chrono::nanoseconds::max());
    }
    outcome_.set(how);
  }

  const Model model_;
  const std::string name_;
  const QueueWiring wiring_;
  const QueueOptions options_;
  std::vector<QueueBuffer*> buffers_;  // Of all its queues.
  std::stop_source halting_;
  Outcome outcome_;

  // The feeder's own.
  std::vector<std::optional<QueueItem>> row_;
  uint64_t rows_taken_ = 0;

  std::mutex mutex_;
  std::condition_variable feeder_woken_;
  std::condition_variable deliverer_woken_;
  bool has_changes_ = true;
  bool is_finishing_ = false;
  std::deque<InFlight> in_flight_;
  std::optional<Status> inputs_end_;
  std::optional<Error> halted_by_;

  std::thread feeder_;
  std::thread deliverer_;
};

Result<QueueBinding> QueueBinding::start(const Model& model, const std::vector<QueuePort>& inputs,
                                         const std::vector<QueuePort>& outputs, const QueueOptions& options) {
  if (options.runs_in_flight == 0 || options.runs_in_flight > QueueOptions::kMostRunsInFlight) {
    return invalid("{} runs in flight were asked for; give 1 to {}", options.runs_in_flight,
                   QueueOptions::kMostRunsInFlight);
  }
  if (options.timeout.count() <= 0) return invalid("the timeout must be more than zero");
  return guarded([&]() -> Result<QueueBinding> {
    Result<QueueWiring> wiring = wire_queues(model.info(), inputs, outputs);
    if (!wiring) return within(fmt::format("model '{}'", printable(model.info().name)), wiring.error());
    const auto state = std::make_shared<State>(model, std::move(*wiring), options);
    state->start();
    return QueueBinding(state);
  });
}

Status QueueBinding::wait(const WaitOptions& wait) const {
  return guarded([&] { return state_->wait(wait); });
}

void QueueBinding::stop() const { state_->stop(); }

}  // namespace cuelight
