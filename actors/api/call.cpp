#include "cuelight/actors/api/call.h"

#include <random>

#include "cuelight/actors/api/port_finder.h"
#include "cuelight/actors/api/state_tensor_state.h"
#include "cuelight/actors/api/stream_state.h"
#include "cuelight/actors/cluster/remote_value.h"
#include "cuelight/actors/system/guarded.h"
#include "cuelight/runtime/compiler/prepare/gears.h"
#include "cuelight/runtime/support/fork_guard.h"
#include "cuelight/runtime/support/printable.h"

namespace cuelight {
namespace {

int64_t draw_seed(const Model::State& model) {
  if (model.first_seed) return static_cast<int64_t>(*model.first_seed + model.seeds_drawn++);
  std::random_device entropy;
  return std::uniform_int_distribution<int64_t>()(entropy);
}

}  // namespace

Call::~Call() { end_run(subscribers_); }

Status Call::prepare(std::span<const NamedTensor> inputs, const RunOptions& options,
                     const std::stop_token& also) {
  CUELIGHT_ASSIGN(guard_, model_.calls.enter());
  const Plan& plan = *model_.plan;
  CUELIGHT_ASSIGN(request_->inputs,
                  caused_by(ErrorCause::kArgument, match_inputs(*plan.graph, inputs, plan.options.states)));
  if (model_.seed_input && !request_->inputs[*model_.seed_input]) {
    CUELIGHT_ASSIGN(request_->inputs[*model_.seed_input], Tensor::of<int64_t>({}, {draw_seed(model_)}));
  }
  CUELIGHT_ASSIGN(gear_, caused_by(ErrorCause::kArgument, pick_gear(plan, request_->inputs)));
  CUELIGHT_TRY(take_settings(options, also));
  CUELIGHT_TRY(caused_by(ErrorCause::kArgument, take_states(options.states)));
  return caused_by(ErrorCause::kArgument, take_buffers(options.outputs));
}

Status Call::take_settings(const RunOptions& options, const std::stop_token& also) {
  if (options.timeout.count() <= 0) return invalid("the timeout must be more than zero");
  settings_ = {
      .timeout = options.timeout, .priority = model_.priority, .cancel = model_.unloading.get_token()};
  if (options.cancel.stop_possible() || also.stop_possible()) {
    const RequestStop any;
    stops_[0].emplace(settings_.cancel, any);
    stops_[1].emplace(options.cancel, any);
    stops_[2].emplace(also, any);
    settings_.cancel = any.source.get_token();
  }
  if (!options.stream) return {};
  if (options.stream->state().pool.runtime != model_.runtime)
    return invalid("the stream belongs to another runtime");
  stream_ = options.stream;
  settings_.priority = stream_->state().priority.value_or(model_.priority);
  settings_.own_stream = stream_->id();
  return {};
}

Status Call::take_states(const std::optional<StateSet>& states) {
  own_states_ = states;
  states_ = own_states_ ? own_states_->tensors() : model_.states;
  if (!own_states_) return {};
  if (!std::ranges::equal(states_, model_.states, {}, &StateTensor::name, &StateTensor::name))
    return invalid("the set of states was made for a model with other state tensors");
  std::vector<uint64_t> resources;
  for (const StateTensor& state : states_) {
    if (state.state().runtime != model_.runtime)
      return invalid("the set of states belongs to another runtime");
    resources.push_back(state.state().resource);
  }
  std::ranges::sort(resources);
  if (std::ranges::adjacent_find(resources) != resources.end())
    return invalid("the set of states has one tensor twice");
  return {};
}

Status Call::take_buffers(std::span<const OutputBuffer> buffers) {
  if (buffers.empty()) return {};
  const std::vector<GraphPort>& ports = model_.plan->graph->outputs;
  request_->buffers.resize(ports.size());
  constexpr std::string_view kMissing = "a buffer is given for '{}', which is no output of the model";
  PortFinder callers_outputs(model_.info.outputs, kMissing);  // Without those that go to states.
  PortFinder all_outputs(ports, kMissing);
  std::vector<size_t> shared;
  for (const auto& [name, bytes] : buffers) {
    CUELIGHT_TRY(callers_outputs.find(name));
    CUELIGHT_ASSIGN(const size_t port, all_outputs.find(name));
    if (request_->buffers[port].data())
      return invalid("two buffers are given for output '{}'", printable(name));
    const auto overlaps = [&bytes = bytes](std::span<const std::byte> other) {
      return overlap(bytes, other);
    };
    const auto cache = std::ranges::find(model_.caches, port, &StatePorts::output);
    const std::optional<Tensor>* past =
        cache == model_.caches.end() ? nullptr : &request_->inputs[cache->input];
    if (past && !(*past && bytes.data() && (*past)->data() == bytes.data())) past = nullptr;
    if (past) shared.push_back(port);
    if (std::ranges::any_of(request_->buffers, overlaps) ||
        std::ranges::any_of(request_->inputs, [&](const auto& input) {
          return input && &input != past && overlaps(input->bytes());
        })) {
      return invalid("the buffer for output '{}' overlaps an input or another buffer", printable(name));
    }
    static std::max_align_t nowhere;  // A buffer of no bytes is still one.
    request_->buffers[port] = bytes.data() ? bytes : std::span(reinterpret_cast<std::byte*>(&nowhere), 0);
  }
  if (!shared.empty()) request_->shared_buffers.resize(ports.size());
  for (const size_t port : shared) std::swap(request_->shared_buffers[port], request_->buffers[port]);
  return {};
}

void Call::take_as_known(const std::vector<bool>& known) {
  request_->known.resize(request_->inputs.size());
  for (size_t port = 0, given = 0; port < request_->inputs.size() && given < known.size(); ++port) {
    if (request_->inputs[port]) request_->known[port] = known[given++];
  }
}

void Call::get_ready(bool is_a_run, std::function<void(Status)> done) {
  if (!needs_ticket()) return continue_in_order(is_a_run, done);
  std::vector<uint64_t> resources;
  if (stream_) resources.push_back(stream_->id());
  for (const StateTensor& state : states_) resources.push_back(state.state().resource);
  const auto granted = [this, is_a_run, done = std::move(done),
                        asked = std::chrono::steady_clock::now()](const Status& status) {
    request_->time_used = std::chrono::steady_clock::now() - asked;
    status ? continue_in_order(is_a_run, done) : done(status);
  };
  ticket_.request_access(std::move(resources), settings_, granted);
}

Status Call::await_ready(bool is_a_run) {
  if (needs_ticket())
    return model_.runtime->await<void>(id_, [&](auto answer) { get_ready(is_a_run, std::move(answer)); });
  get_ready(is_a_run, [](const Status&) {});  // Without states, it neither waits nor fails.
  return {};
}

void Call::continue_in_order(bool is_a_run, const std::function<void(Status)>& done) {
  if (is_a_run) subscribers_ = model_.subscriber_list->begin_run();
  // Subscribers are shown a run's inputs and outputs, so then the states go by way of this process.
  if (is_a_run && subscribers_.empty() && !states_.empty()) model_.executor->keep_states(*request_);
  gather_states(0, done);
}

void Call::gather_states(size_t first, const std::function<void(Status)>& done) {
  for (size_t index = first; index < states_.size(); ++index) {
    StateTensor::State& state = states_[index].state();
    if (state.remote_value && !request_->remote_states.empty() &&
        state.remote_value->can_serve(model_.executor->actor())) {
      request_->remote_states[index] = state.remote_value;
      continue;
    }
    if (state.remote_value) return fetch_state(index, done);
    const uint32_t port = model_.plan->options.states[index].input;
    if (const Status fits = check_feed(model_.plan->graph->inputs[port].port, state.value); !fits)
      return done(within(fmt::format("state '{}'", printable(state.name)), fits.error()));
    request_->inputs[port] = state.value;
  }
  done({});
}

void Call::fetch_state(size_t index, const std::function<void(Status)>& done) {
  StateTensor::State& state = states_[index].state();
  const Instant used_since = std::chrono::steady_clock::now() - request_->time_used;
  const auto resume = [this, index, done, used_since](const Status& fetched) {
    request_->time_used = std::chrono::steady_clock::now() - used_since;
    fetched ? gather_states(index, done) : done(fetched);
  };
  state.fetch(id_, settings_, used_since + read_duration(settings_.timeout.count()), request_->on_cancel,
              resume);
}

Result<Outputs> Call::finish(Result<Answer> answer) {
  if (!answer && answer.error().kind == ErrorKind::kCancelled && model_.unloading.stop_requested())
    return within("the model is being unloaded", answer.error());
  if (!answer) return Failure(std::move(answer.error()));
  Outputs outputs{std::move(answer->outputs), gear_};
  for (size_t port = 0; port < request_->buffers.size(); ++port) {
    const bool is_shared = !request_->shared_buffers.empty() && request_->shared_buffers[port].data();
    const std::span<std::byte> buffer = (is_shared ? request_->shared_buffers : request_->buffers)[port];
    if (!buffer.data() || buffer.data() == outputs[port].data()) continue;
    CUELIGHT_ASSIGN(Tensor placed, tensor_in_buffer(buffer, model_.plan->graph->outputs[port].port,
                                                    outputs[port].type(), outputs[port].bytes().size()));
    std::ranges::copy(outputs[port].bytes(), buffer.data());
    outputs[port] = std::move(placed);
  }

  const std::vector<StatePorts>& ports = model_.plan->options.states;
  if (ports.empty()) return outputs;
  std::vector<bool> is_state(outputs.size());
  const ForkGuard guard;  // A child gets all of a run's new values, or none.
  for (size_t index = 0; index < ports.size(); ++index) {
    StateTensor::State& state = states_[index].state();
    state.set(std::move(outputs[ports[index].output]));
    if (!answer->remote_states.empty()) state.remote_value = std::move(answer->remote_states[index]);
    is_state[ports[index].output] = true;
  }
  Outputs others{{}, gear_};
  for (size_t port = 0; port < outputs.size(); ++port) {
    if (!is_state[port]) others.push_back(std::move(outputs[port]));
  }
  return others;
}

Result<Outputs> Call::run(const Executor::LaunchOrder& order) {
  if (const Status ready = await_ready(true); !ready) return finish(Failure(ready.error()));
  return finish(model_.executor->run(id_, request_, settings_, std::exchange(subscribers_, {}), order));
}

Result<ScheduleInfo> Call::describe() {
  CUELIGHT_TRY(await_ready(false));
  return model_.executor->describe(id_, request_, settings_);
}

void Call::start(const std::shared_ptr<Call>& call, const std::function<void(Result<Answer>&)>& intercept,
                 const std::function<void(Result<Outputs>)>& done) {
  const auto end = [call, intercept, done](Result<Answer> answer) {
    done(guarded([&] {
      intercept(answer);
      return call->finish(std::move(answer));
    }));
  };
  call->get_ready(true, [call, end](const Status& ready) {
    if (!ready) return end(Failure(ready.error()));
    call->request_->answer = end;
    call->model_.executor->start(call->id_, call->request_, call->settings_,
                                 std::exchange(call->subscribers_, {}));
  });
}

}  // namespace cuelight
