#include "cuelight/actors/api/model_state.h"
#include "cuelight/actors/api/run_order.h"
#include "cuelight/actors/api/state_tensor_state.h"
#include "cuelight/actors/system/guarded.h"
#include "cuelight/runtime/support/fork_guard.h"

namespace cuelight {
namespace {

StateTensor twin_of(const StateTensor& tensor) {
  const StateTensor::State& old = tensor.state();
  return StateTensor(std::make_shared<StateTensor::State>(
      StateTensor::State{old.runtime, old.name, old.runtime->next_resource++, old.initial, old.initial}));
}

// Calls `use` while no run has any of them.
template <class Use>
Status in_run_order(std::span<const StateTensor> tensors, const std::stop_token& cancel, Use use) {
  if (tensors.empty()) return {};
  std::vector<uint64_t> resources;
  for (const StateTensor& tensor : tensors) resources.push_back(tensor.state().resource);
  OrderTicket ticket(*tensors[0].state().runtime);
  CUELIGHT_TRY(ticket.acquire(std::move(resources), cancel));
  const ForkGuard guard;
  std::ranges::for_each(tensors, use);
  return {};
}

}  // namespace

Result<StateSet> Model::make_states() const {
  return guarded([&]() -> Result<StateSet> {
    CUELIGHT_ASSIGN(const CallCounter::Guard guard, state_->calls.enter());
    if (state_->states.empty()) return invalid("the model was loaded with no state tensors");
    std::vector<StateTensor> tensors;
    std::ranges::transform(state_->states, std::back_inserter(tensors), twin_of);
    return StateSet(std::move(tensors));
  });
}

Status StateSet::reset(const std::stop_token& cancel) const {
  return guarded([&] {
    return in_run_order(tensors(), cancel,
                        [](const StateTensor& tensor) { tensor.state().set(tensor.state().initial); });
  });
}

Result<StateSet> StateSet::copy(const std::stop_token& cancel) const {
  return guarded([&]() -> Result<StateSet> {
    std::vector<StateTensor> copies;
    CUELIGHT_TRY(in_run_order(tensors(), cancel, [&](const StateTensor& tensor) {
      StateTensor::State& copy = copies.emplace_back(twin_of(tensor)).state();
      copy.value = tensor.state().value;
      copy.remote_value = tensor.state().remote_value;
    }));
    return StateSet(std::move(copies));
  });
}

}  // namespace cuelight
