#include <set>

#include "cuelight/actors/api/run_order.h"
#include "cuelight/actors/api/state_tensor_state.h"
#include "cuelight/actors/cluster/remote_value.h"
#include "cuelight/actors/system/guarded.h"
#include "cuelight/runtime/support/fork_guard.h"
#include "cuelight/runtime/support/printable.h"

namespace cuelight {
namespace {

Result<Tensor> own_copy(const Tensor& tensor) {
  CUELIGHT_TRY(check_limits(tensor.type()));
  if (!tensor.data() && tensor.size() > 0) return invalid("the tensor's data is null");
  return Tensor::copy_of(tensor.type(), tensor.bytes());
}

Status set_in_order(StateTensor::State& state, Tensor value, const std::stop_token& cancel) {
  OrderTicket ticket(*state.runtime);
  CUELIGHT_TRY(ticket.acquire({state.resource}, cancel));
  state.set(std::move(value));
  return {};
}

// The caller holds a ticket for it. After a cancel the value still comes, and stays with the RemoteValue.
Status await_fetch(StateTensor::State& state, const std::stop_token& cancel) {
  if (!state.remote_value) return {};
  const RunId run = state.runtime->services.new_run();
  StopCallback on_cancel;
  return state.runtime->await<void>(
      run, [&](auto answer) { state.fetch(run, {.cancel = cancel}, Instant::max(), on_cancel, answer); });
}

}  // namespace

void StateTensor::State::set(Tensor tensor) {
  const ForkGuard guard;
  value = std::move(tensor);
  remote_value.reset();
}

void StateTensor::State::fetch(RunId run, const RunSettings& settings, Instant deadline,
                               StopCallback& on_cancel, std::function<void(Status)> done) {
  auto wait = std::make_shared<FetchWait>();
  wait->run = run;
  wait->settings = settings;
  wait->deadline = deadline;
  wait->value = remote_value;
  cancel_on_stop(on_cancel, settings.cancel, remote_value->model(), run);
  std::shared_ptr(remote_value)
      ->fetch(
          [this, done = std::move(done)](const Result<Tensor>& fetched) {
            if (fetched) set(*fetched);
            done(fetched ? Status() : within(fmt::format("state '{}'", printable(name)), fetched.error()));
          },
          std::move(wait));
}

const std::string& StateTensor::name() const { return state_->name; }

Result<Tensor> StateTensor::read(const std::stop_token& cancel) const {
  return guarded([&]() -> Result<Tensor> {
    Runtime::State& runtime = *state_->runtime;
    OrderTicket ticket(runtime);
    CUELIGHT_TRY(ticket.acquire({state_->resource}, cancel));
    CUELIGHT_TRY(await_fetch(*state_, cancel));
    if (state_->value.is_on_host()) return own_copy(state_->value);
    Result<Tensor> copy = runtime.device->on_host(state_->value);
    return copy ? copy : within(fmt::format("state '{}'", printable(name())), copy.error());
  });
}

Status StateTensor::write(const Tensor& value, const std::stop_token& cancel) const {
  if (const DType own = state_->initial.dtype(); value.dtype() != own)
    return invalid("state '{}' is {}, and cannot take {}", printable(name()), name_of(own),
                   name_of(value.dtype()));
  return guarded([&]() -> Status {
    CUELIGHT_ASSIGN(Tensor copy, own_copy(value));
    return set_in_order(*state_, std::move(copy), cancel);
  });
}

Status StateTensor::reset(const std::stop_token& cancel) const {
  return guarded([&] { return set_in_order(*state_, state_->initial, cancel); });
}

Result<StateTensor> Runtime::make_state(std::string name, const Tensor& initial) const {
  return guarded([&]() -> Result<StateTensor> {
    CUELIGHT_ASSIGN(const Tensor copy, own_copy(initial));
    return StateTensor(std::make_shared<StateTensor::State>(
        StateTensor::State{state_, std::move(name), state_->next_resource++, copy, copy}));
  });
}

Result<StateTensor> Runtime::inherit(const StateTensor& parents) const {
  return guarded([&]() -> Result<StateTensor> {
    const StateTensor::State& old = parents.state();
    StateTensor::State state{state_, old.name, state_->next_resource++, old.initial, old.value};
    if (old.remote_value || old.value.home() == Tensor::Home::kDevice) {
      state.value = old.initial;
      state.remote_value = std::make_shared<RemoteValue>(ActorRef(), 0);
      state.remote_value->arrive(
          unavailable("at the fork its value was on a {} of the parent's; write or reset it",
                      old.remote_value ? "worker" : "GPU"));
    }
    return StateTensor(std::make_shared<StateTensor::State>(std::move(state)));
  });
}

Result<std::shared_ptr<void>> Runtime::hold(std::span<const StateTensor> states,
                                            const std::stop_token& cancel) const {
  struct Hold {
    std::shared_ptr<State> runtime;
    OrderTicket ticket{*runtime};
  };
  return guarded([&]() -> Result<std::shared_ptr<void>> {
    std::set<uint64_t> resources;
    for (const StateTensor& state : states) {
      if (state.state().runtime != state_)
        return invalid("state '{}' belongs to another runtime", printable(state.name()));
      resources.insert(state.state().resource);
    }
    const std::shared_ptr<Hold> hold(new Hold{state_});
    CUELIGHT_TRY(hold->ticket.acquire({resources.begin(), resources.end()}, cancel));
    // One that does not come says so when the child uses it.
    for (const StateTensor& state : states) std::ignore = await_fetch(state.state(), cancel);
    return hold;
  });
}

}  // namespace cuelight
