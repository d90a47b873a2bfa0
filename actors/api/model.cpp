#include "cuelight/actors/api/call.h"
#include "cuelight/actors/system/guarded.h"
#include "cuelight/runtime/compiler/batching/independent_rows.h"
#include "cuelight/runtime/support/printable.h"

namespace cuelight {

Model::State::~State() {
  calls.close();
  if (executor) shut_down([] {});
}

void Model::State::shut_down(std::function<void()> done) {
  {
    const std::lock_guard lock(runtime->models_mutex);
    runtime->models.erase(this);
  }
  states.clear();  // First, so that a value which nobody else holds is not fetched from a worker.
  const auto request = std::make_shared<Reply<void>>();
  const auto quitting = std::make_shared<Result<CallCounter::Guard>>(runtime->quitting_models.enter());
  request->answer = [done = std::move(done), held = memory, quitting](const Status&) {
    held->release();
    done();
  };
  const ActorRef actor = std::exchange(executor, nullptr)->actor();
  runtime->tell(actor, QuitModelMessage::make({}, request));
}

void Model::State::unload(Runs runs) {
  if (runs == Runs::kCancel) unloading.request_stop();
  calls.close();
  std::call_once(unloaded, [this] {
    std::ignore = runtime->await<void>(runtime->services.new_run(),
                                       [&](auto answer) { shut_down([answer] { answer({}); }); });
    plan.reset();

    pool.reset();
  });
  gone.request_stop();
}

Status Model::State::expect_graph() const {
  if (!is_connected) return {};
  return unsupported("'{}' is a named model, whose nodes only its worker or publisher has; observe it there",
                     printable(file_stem));
}

const ModelInfo& Model::info() const { return state_->info; }

Result<Outputs> Model::run(std::span<const NamedTensor> inputs, const RunOptions& options) const {
  return guarded([&]() -> Result<Outputs> {
    Call call(*state_);
    CUELIGHT_TRY(call.prepare(inputs, options));
    return call.run();
  });
}

Result<ScheduleInfo> Model::describe(std::span<const NamedTensor> inputs) const {
  return guarded([&]() -> Result<ScheduleInfo> {
    Call call(*state_);
    CUELIGHT_TRY(call.prepare(inputs, {}));
    return call.describe();
  });
}

Status Model::check_joining(std::span<const NamedTensor> inputs, int64_t rows) const {
  return guarded([&]() -> Status {
    CUELIGHT_ASSIGN(const CallCounter::Guard guard, state_->calls.enter());
    CUELIGHT_TRY(state_->expect_graph());
    CUELIGHT_ASSIGN(const ModelLocation location, state_->executor->locate());
    const auto is_on_cpu = [](const PartInfo& part) { return part.device == "cpu"; };
    if (location.device != "cpu" || !std::ranges::all_of(location.parts, is_on_cpu))
      return unsupported("a GPU's sums depend on the size of the batch");
    const Plan& plan = *state_->plan;
    CUELIGHT_ASSIGN(const Feeds feeds, match_inputs(*plan.graph, inputs, plan.options.states));
    return prove_rows_independent(plan, feeds, rows, state_->runtime->device->target());
  });
}

Result<std::vector<PartInfo>> Model::parts() const {
  return guarded([&]() -> Result<std::vector<PartInfo>> {
    CUELIGHT_ASSIGN(const CallCounter::Guard guard, state_->calls.enter());

    CUELIGHT_ASSIGN(ModelLocation found, state_->executor->locate());
    return std::move(found.parts);
  });
}

void Model::unload(Runs runs) const { state_->unload(runs); }

std::stop_token Model::unloaded() const { return state_->gone.get_token(); }

}  // namespace cuelight
