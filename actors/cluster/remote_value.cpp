#include "cuelight/actors/cluster/remote_value.h"

#include "cuelight/runtime/support/printable.h"

namespace cuelight {

RemoteValue::~RemoteValue() {
  model_.send(make_frame({}, [this](auto out) { out.setForgetState(id_); }));
}

void RemoteValue::fetch(std::function<void(const Result<Tensor>&)> done, std::shared_ptr<FetchWait> wait) {
  std::unique_lock lock(mutex_);
  if (fetched_) {
    lock.unlock();
    return done(*fetched_);
  }
  waiting_.emplace(wait ? wait->run : RunId{}, std::move(done));
  model_.send(FetchStateMessage::make({}, std::move(wait), id_));
}

void RemoteValue::end_wait(RunId run, const Error& why) {
  std::unique_lock lock(mutex_);
  const auto waiting = waiting_.extract(run);
  lock.unlock();
  if (waiting) waiting.mapped()(failure(why.kind, "{}; the value was on its way from a worker", why.message));
}

std::optional<Result<Tensor>> RemoteValue::fetched() const {
  const std::lock_guard lock(mutex_);
  return fetched_;
}

void RemoteValue::arrive(const Result<Tensor>& value) {
  std::unique_lock lock(mutex_);
  fetched_ = value;
  const auto waiting = std::exchange(waiting_, {});
  lock.unlock();
  for (const auto& [run, done] : waiting) done(value);
}

std::chrono::steady_clock::time_point FetchWaits::check() {
  auto next = std::chrono::steady_clock::time_point::max();
  std::erase_if(waits_, [&](const std::shared_ptr<FetchWait>& wait) {
    const std::shared_ptr<RemoteValue> value = wait->value.lock();
    if (!value) return true;
    if (wait->settings.cancel.stop_requested()) {
      value->end_wait(wait->run, {ErrorKind::kCancelled, "the run was cancelled"});
    } else if (wait->deadline <= std::chrono::steady_clock::now()) {
      value->end_wait(wait->run, past_deadline(wait->settings.timeout));
    } else {
      next = std::min(next, wait->deadline);
      return false;
    }
    return true;
  });
  return next;
}

Result<const RemoteValue*> use_fetched_states(Request& request, const Plan& plan) {
  const RemoteValue* unfetched = nullptr;
  for (size_t state = 0; state < request.remote_states.size(); ++state) {
    if (!request.remote_states[state]) continue;
    const std::optional<Result<Tensor>> fetched = request.remote_states[state]->fetched();
    if (!fetched) {
      unfetched = request.remote_states[state].get();
      continue;
    }
    const uint32_t port = plan.options.states[state].input;
    if (!*fetched)
      return within(fmt::format("the state of input '{}'", printable(plan.graph->inputs[port].port.name)),
                    fetched->error());
    request.inputs[port] = **fetched;
    request.remote_states[state].reset();
  }
  return unfetched;
}

}  // namespace cuelight
