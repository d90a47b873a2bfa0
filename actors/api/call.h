#pragma once

#include "cuelight/actors/api/model_state.h"
#include "cuelight/actors/api/run_order.h"

namespace cuelight {

// A caller's run, from the checks of its arguments to its result: it keeps the model loaded, waits for
// earlier runs on its stream and state tensors, and reads and writes those states.
class Call {
 public:
  explicit Call(const Model::State& model) : model_(model), ticket_(*model.runtime) {}
  ~Call();

  // First. A stop of `also` cancels it too.
  Status prepare(std::span<const NamedTensor> inputs, const RunOptions& options,
                 const std::stop_token& also = {});
  // For the replay of a part: beside the inputs that are given, whether its sender knew them ahead.
  void take_as_known(const std::vector<bool>& known);

  // Then one of these.
  Result<Outputs> run(const Executor::LaunchOrder& order = {});
  Result<ScheduleInfo> describe();
  // Calls `done` on any thread, perhaps in a handler, and lets go of the call after that. First,
  // `intercept` may put a failure in the answer's place, before any state tensor changes.
  static void start(const std::shared_ptr<Call>& call, const std::function<void(Result<Answer>&)>& intercept,
                    const std::function<void(Result<Outputs>)>& done);

 private:
  struct RequestStop {
    std::stop_source source;
    void operator()() { source.request_stop(); }
  };

  Status take_settings(const RunOptions& options, const std::stop_token& also);
  Status take_states(const std::optional<StateSet>& states);
  Status take_buffers(std::span<const OutputBuffer> buffers);
  // Calls `done` once it has its ticket, its subscribers and its states' values.
  void get_ready(bool is_a_run, std::function<void(Status)> done);
  Status await_ready(bool is_a_run);
  bool needs_ticket() const { return stream_ || !states_.empty(); }
  // Once no earlier run has its stream or states.
  void continue_in_order(bool is_a_run, const std::function<void(Status)>& done);
  void gather_states(size_t first, const std::function<void(Status)>& done);
  void fetch_state(size_t index, const std::function<void(Status)>& done);
  Result<Outputs> finish(Result<Answer> answer);

  const Model::State& model_;
  CallCounter::Guard guard_;  // Before all that the model's end may not outlive.
  std::optional<Stream> stream_;
  std::optional<StateSet> own_states_;
  std::span<const StateTensor> states_;  // Those, or the model's.
  OrderTicket ticket_;
  RunId id_ = model_.runtime->services.new_run();
  std::shared_ptr<Request> request_ = std::make_shared<Request>();
  RunSettings settings_;
  std::array<std::optional<std::stop_callback<RequestStop>>, 3> stops_;
  std::optional<size_t> gear_;
  RunSubscribers subscribers_;
};

}  // namespace cuelight
