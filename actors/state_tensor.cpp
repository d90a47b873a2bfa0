#include "cuelight/actors/cluster/kept.h"
#include "cuelight/actors/guarded.h"
#include "cuelight/actors/usher.h"
#include "cuelight/runtime/graph/printable.h"

namespace cuelight {
namespace {

Result<Tensor> own_copy(const Tensor& tensor) {
  CUELIGHT_TRY(check_limits(tensor.type()));
  if (!tensor.data() && tensor.size() > 0) return invalid("the tensor's data is null");
  return Tensor::copy_of(tensor.type(), tensor.bytes());
}

Status set_in_turn(StateTensor::State& state, Tensor value) {
  Turn turn(*state.runtime);
  CUELIGHT_TRY(turn.take({state.line}));
  state.set(std::move(value));
  return {};
}

}  // namespace

void StateTensor::State::set(Tensor tensor) {
  value = std::move(tensor);
  kept.reset();
}

void StateTensor::State::bring_home(std::function<void(Status)> done, std::shared_ptr<FetchWait> wait) {
  if (!kept) return done({});
  std::shared_ptr(kept)->fetch(
      [this, done = std::move(done)](const Result<Tensor>& fetched) {
        if (fetched) set(*fetched);
        done(fetched ? Status() : within(fmt::format("state '{}'", printable(name)), fetched.error()));
      },
      std::move(wait));
}

const std::string& StateTensor::name() const { return state_->name; }

Result<Tensor> StateTensor::read() const {
  return guarded([&]() -> Result<Tensor> {
    Runtime::State& runtime = *state_->runtime;
    Turn turn(runtime);
    CUELIGHT_TRY(turn.take({state_->line}));
    CUELIGHT_TRY(
        runtime.await<void>(runtime.services.new_run(), [&](auto answer) { state_->bring_home(answer); }));
    if (state_->value.is_on_host()) return own_copy(state_->value);
    Result<Tensor> copy = runtime.device->on_host(state_->value);
    return copy ? copy : within(fmt::format("state '{}'", printable(name())), copy.error());
  });
}

Status StateTensor::write(const Tensor& value) const {
  if (const DType own = state_->initial.dtype(); value.dtype() != own)
    return invalid("state '{}' is {}, and cannot take {}", printable(name()), name_of(own),
                   name_of(value.dtype()));
  return guarded([&]() -> Status {
    CUELIGHT_ASSIGN(Tensor copy, own_copy(value));
    return set_in_turn(*state_, std::move(copy));
  });
}

Status StateTensor::reset() const {
  return guarded([&] { return set_in_turn(*state_, state_->initial); });
}

Result<StateTensor> Runtime::make_state(std::string name, const Tensor& initial) const {
  return guarded([&]() -> Result<StateTensor> {
    CUELIGHT_ASSIGN(const Tensor copy, own_copy(initial));
    return StateTensor(std::make_shared<StateTensor::State>(
        StateTensor::State{state_, std::move(name), state_->next_stream_id++, copy, copy}));
  });
}

}  // namespace cuelight
