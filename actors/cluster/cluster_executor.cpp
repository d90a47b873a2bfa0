#include "cuelight/actors/cluster/cluster_executor.h"

#include "cuelight/actors/api/model_state.h"
#include "cuelight/actors/api/stream_state.h"
#include "cuelight/actors/observe/observation.h"

namespace cuelight {
namespace {

// A link may hold a tensor for seconds after its run has been answered, so it gets none of the caller's.
Status copy_for_links(Request& request, const RunSettings& settings) {
  const Instant used_since = std::chrono::steady_clock::now() - request.time_used;
  for (size_t port = 0; port < request.inputs.size(); ++port) {
    std::optional<Tensor>& input = request.inputs[port];
    if (!input || (settings.schedule_only && !request.known[port])) continue;
    const std::span<const std::byte> bytes = input->bytes();
    CUELIGHT_ASSIGN(Tensor copy, Tensor::allocate(input->type(), bytes.size()));
    for (size_t done = 0; done < bytes.size(); done += kBytesPerStopCheck) {
      if (done > 0 && settings.cancel.stop_requested())
        return failure(ErrorKind::kCancelled, "the run was cancelled; its inputs were being copied");
      if (done > 0 && request.time_used > settings.timeout)
        return failure(ErrorKind::kTimedOut, "{}; its inputs were being copied",
                       past_deadline(settings.timeout).message);
      std::ranges::copy(bytes.subspan(done, std::min(kBytesPerStopCheck, bytes.size() - done)),
                        copy.mutable_data() + done);
      request.time_used = std::chrono::steady_clock::now() - used_since;
    }
    input = std::move(copy);
  }
  return {};
}

class ClusterExecutor final : public Executor {
 public:
  ClusterExecutor(const Model::State& model, ActorRef actor)
      : Executor(model, std::move(actor)), shape_inputs_(find_shape_inputs(*model.plan->graph)) {}

  Result<ScheduleAhead> schedule_ahead(Feeds inputs, const LoadDeadline& deadline) const override {
    if (model_.info.has_stages) return {};
    CUELIGHT_ASSIGN(const Answer answer, ask_for_schedule(std::move(inputs), deadline));
    return ScheduleAhead{.output_types = answer.outline->output_types};
  }

  Result<ModelLocation> locate(const LoadDeadline* load) const override {
    const RunId id = model_.runtime->services.new_run();
    StopCallback on_cancel;
    return model_.runtime->await<ModelLocation>(id, [&](auto answer) {
      const auto request = std::make_shared<LocationRequest>();
      if (load) request->deadline = load->end();
      request->answer = std::move(answer);
      actor().send(AskPartsMessage::make(id, request, load != nullptr));
      if (load) cancel_on_stop(on_cancel, load->cancel(), actor(), id);
    });
  }

  void keep_states(Request& request) const override { request.remote_states.resize(model_.states.size()); }
  bool reads_callers_memory() const override { return false; }

 private:
  Result<Answer> execute(RunId id, const std::shared_ptr<Request>& request, const RunSettings& settings,
                         const LaunchOrder& /*order*/) const override {
    if (request->observation) request->observation->begin(nullptr);
    return ask(id, request, settings);
  }

  Status prepare(Request& request, const RunSettings& settings) const override {
    request.known = shape_inputs_;
    return copy_for_links(request, settings);
  }

  std::vector<bool> shape_inputs_;
};

}  // namespace

std::unique_ptr<Executor> make_cluster_executor(const Model::State& model, const ModelOptions& options,
                                                ModelToPlace::Purpose purpose) {
  Runtime::State& runtime = *model.runtime;
  ModelToPlace placed{model.plan,      model.info.name,
                      model.file_stem, options.placement,
                      options.shard,   model.run_threads_resource,
                      purpose};
  if (model.pool) placed.pool = {model.pool->state().id, model.pool->state().limits};
  return std::make_unique<ClusterExecutor>(
      model,
      runtime.actors->spawn(make_cluster_model(std::move(placed), *runtime.cluster, runtime.services)));
}

}  // namespace cuelight
