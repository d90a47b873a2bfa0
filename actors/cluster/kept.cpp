#include "cuelight/actors/cluster/kept.h"

#include "cuelight/runtime/graph/printable.h"

namespace cuelight {

Kept::~Kept() {
  model_.send(make_frame({}, [this](auto out) { out.setForgetKept(id_); }));
}

void Kept::fetch(std::function<void(const Result<Tensor>&)> done) {
  std::unique_lock lock(mutex_);
  if (home_) {
    lock.unlock();
    return done(*home_);
  }
  waiting_ = std::move(done);
  model_.send(make_frame({}, [this](auto out) { out.setFetchKept(id_); }));
}

std::optional<Result<Tensor>> Kept::at_home() const {
  const std::lock_guard lock(mutex_);
  return home_;
}

void Kept::arrive(const Result<Tensor>& value) {
  std::unique_lock lock(mutex_);
  home_ = value;
  const auto waiting = std::exchange(waiting_, nullptr);
  lock.unlock();
  if (waiting) waiting(value);
}

Result<const Kept*> take_states_at_home(Request& request, const Plan& plan) {
  const Kept* away = nullptr;
  for (size_t state = 0; state < request.kept.size(); ++state) {
    if (!request.kept[state]) continue;
    const std::optional<Result<Tensor>> home = request.kept[state]->at_home();
    if (!home) {
      away = request.kept[state].get();
      continue;
    }
    const uint32_t port = plan.options.states[state].input;
    if (!*home)
      return within(fmt::format("the state of input '{}'", printable(plan.graph->inputs[port].port.name)),
                    home->error());
    request.inputs[port] = **home;
    request.kept[state].reset();
  }
  return away;
}

}  // namespace cuelight
