#include "cuelight/actors/cluster/remote_value.h"

#include "cuelight/runtime/support/printable.h"

namespace cuelight {

RemoteValue::~RemoteValue() {
  model_.send(make_frame({}, [this](auto out) { out.setForgetKept(id_); }));
}

void RemoteValue::fetch(std::function<void(const Result<Tensor>&)> done, std::shared_ptr<FetchWait> wait) {
  std::unique_lock lock(mutex_);
  if (home_) {
    lock.unlock();
    return done(*home_);
  }
  waiting_ = std::move(done);
  waiting_run_ = wait ? wait->run : RunId{};
  model_.send(make_frame(
      {}, [this](auto out) { out.setFetchKept(id_); }, std::move(wait)));
}

void RemoteValue::end_wait(RunId run, const Error& why) {
  std::unique_lock lock(mutex_);
  if (waiting_run_ != run) return;
  const auto waiting = std::exchange(waiting_, nullptr);
  lock.unlock();
  if (waiting) waiting(failure(why.kind, "{}; the value was on its way from a worker", why.message));
}

std::optional<Result<Tensor>> RemoteValue::at_home() const {
  const std::lock_guard lock(mutex_);
  return home_;
}

void RemoteValue::arrive(const Result<Tensor>& value) {
  std::unique_lock lock(mutex_);
  home_ = value;
  const auto waiting = std::exchange(waiting_, nullptr);
  lock.unlock();
  if (waiting) waiting(value);
}

std::chrono::steady_clock::time_point FetchWaits::check() {
  auto next = std::chrono::steady_clock::time_point::max();
  std::erase_if(waits_, [&](const std::shared_ptr<FetchWait>& wait) {
    const std::shared_ptr<RemoteValue> kept = wait->kept.lock();
    if (!kept) return true;
    if (wait->terms.cancel.stop_requested()) {
      kept->end_wait(wait->run, {ErrorKind::kCancelled, "the run was cancelled"});
    } else if (wait->deadline <= std::chrono::steady_clock::now()) {
      kept->end_wait(wait->run, past_deadline(wait->terms.timeout));
    } else {
      next = std::min(next, wait->deadline);
      return false;
    }
    return true;
  });
  return next;
}

Result<const RemoteValue*> take_states_at_home(Request& request, const Plan& plan) {
  const RemoteValue* away = nullptr;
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
