// The calls of Runtime that are about named models.

#include <fmt/format.h>

#include "cuelight/actors/cluster/worker_query.h"
#include "cuelight/actors/link/model_interface.h"
#include "cuelight/actors/loading/load_steps.h"
#include "cuelight/runtime/support/printable.h"

namespace cuelight {
namespace {

Status check_named_call(const Runtime::State& runtime, const std::string& name) {
  CUELIGHT_TRY(check_model_name(name));
  return runtime.cluster ? Status() : invalid("named models are on workers, and the runtime has none");
}

// Beside the workers: the answer to a `keepModel` or a `forgetModel`, or why there is none.
std::vector<Result<Status>> change_names(Runtime::State& runtime, std::span<const std::string> workers,
                                         const Frame& request, const LoadDeadline& deadline) {
  std::vector<Result<Status>> answers;
  for (const Result<Frame>& reply : query_workers(runtime, workers, request, deadline)) {
    const std::string& worker = workers[answers.size()];
    answers.push_back(read_answer(worker, reply, [&](auto message) -> Result<Status> {
      if (!message.isModelKept()) return invalid("it answered with '{}'", variant_name(message));
      const Status changed = read_status(message.getModelKept());
      return Result<Status>(tl::in_place, changed ? changed : within("worker " + worker, changed.error()));
    }));
  }
  return answers;
}

std::vector<std::string> faults_among(std::span<const Result<Status>> answers) {
  std::vector<std::string> faults;
  for (const Result<Status>& answer : answers) {
    if (!answer || !*answer) faults.push_back((answer ? answer->error() : answer.error()).message);
  }
  return faults;
}

bool shapes_the_model(const ModelOptions& options) {
  const ModelOverrides& overrides = options.overrides;
  return !options.input_shape.empty() || !options.dynamic_batch_size.empty() ||
         !options.dynamic_image_size.empty() || !options.dynamic_dims.empty() || !options.aipp.empty() ||
         !options.outputs.empty() || !options.last_rows.empty() || !overrides.initializers.empty() ||
         !overrides.sizes_by_symbol.empty() || !overrides.sizes_by_denotation.empty() || !options.fuse ||
         options.round_each_node || options.precision || options.schedule != ScheduleOptions() ||
         !options.external_data.empty();
}

bool takes_resources(const ModelOptions& options) {
  return options.pool || options.placement == Spread::kShard || !options.weight_memory.empty() ||
         !options.work_memory.empty();
}

// From the first worker that has it.
Result<ModelInterface> ask_for_interface(Runtime::State& runtime, const std::string& name,
                                         const LoadDeadline& deadline) {
  const std::vector<std::string>& workers = runtime.cluster->workers;
  const auto has_it = [](wire::Message::Reader answer) {
    return answer.isModelOpened() && !answer.getModelOpened().hasFault();
  };
  std::vector<std::string> faults;
  for (const Result<Frame>& reply :
       query_workers(runtime, workers, open_model_frame(name, runtime.cluster->client), deadline, has_it)) {
    Result<ModelInterface> interface = read_answer(
        workers[faults.size()], reply, [&](auto message) { return ModelInterface::read(message, *reply); });
    if (interface) return interface;
    faults.push_back(interface.error().message);
  }
  return unavailable("{}", fmt::join(faults, "; "));
}

}  // namespace

Status Runtime::keep(const std::string& name, const ModelSource& source, const ModelOptions& given) const {
  CUELIGHT_TRY(check_named_call(*state_, name));
  if (state_->cluster->processes)
    return invalid("local workers end with their runtime, so they can keep no model");
  if (takes_resources(given))
    return invalid("a named model is whole on each worker, and takes no pool and no memory of the caller's");
  if (!given.states.empty() || given.seed || given.priority != 0)
    return invalid("state tensors, a seed and a priority are each client's own; give them when you connect");
  ModelOptions options = given;
  options.placement = Spread::kReplicate;
  const std::filesystem::path& path = source.path;
  return within_deadline(path, options, [&](const LoadDeadline& deadline) -> Status {
    CUELIGHT_ASSIGN(Plan plan,
                    open_within_limits(*state_, source, options, PlanLifetime::kForLinks, deadline));
    CUELIGHT_ASSIGN(auto state, create_in_time(state_, std::move(plan), path, options,
                                               Model::State::Use::kKeepOnWorkers, deadline));
    CUELIGHT_ASSIGN(const Model model, make_ready(std::move(state), path, options, deadline));
    const Frame request = make_frame({}, [&](wire::Message::Builder out) {
      auto keep = out.initKeepModel();
      keep.setName(to_wire(name));
      keep.setClient(state_->cluster->client);
      keep.setModel(model.state().run_threads_resource);
    });
    CUELIGHT_ASSIGN(const std::vector<PartInfo> parts, model.parts());
    std::vector<std::string> loaded;
    std::ranges::transform(parts, std::back_inserter(loaded), &PartInfo::worker);
    std::vector<std::string> faults = faults_among(change_names(*state_, loaded, request, deadline));
    for (const std::string& worker : state_->cluster->workers) {
      if (!std::ranges::count(loaded, worker))
        faults.push_back(fmt::format("worker {} has not loaded it", worker));
    }
    model.unload();
    if (faults.empty()) return {};
    return unavailable("{} of {} workers do not keep '{}': {}", faults.size(),
                       state_->cluster->workers.size(), printable(name), fmt::join(faults, "; "));
  });
}

Status Runtime::forget(const std::string& name) const {
  CUELIGHT_TRY(check_named_call(*state_, name));
  return guarded([&]() -> Status {
    std::vector<Result<Status>> answers =
        change_names(*state_, state_->cluster->workers,
                     make_frame({}, [&](auto out) { out.setForgetModel(to_wire(name)); }), {});
    if (faults_among(answers).size() < answers.size())  // Then it is no fault that some lacked it.
      std::erase_if(answers, [](const Result<Status>& answer) { return answer.has_value(); });
    return answers.empty() ? Status() : unavailable("{}", fmt::join(faults_among(answers), "; "));
  });
}

Result<Model> Runtime::connect(const std::string& name, const ModelOptions& given) const {
  CUELIGHT_TRY(check_named_call(*state_, name));
  if (shapes_the_model(given) || takes_resources(given))
    return invalid(
        "'{}' is loaded already, so it takes no option that changes a model, its schedule or its place",
        printable(name));
  ModelOptions options = given;
  options.placement = Spread::kReplicate;
  return within_deadline(name, options, [&](const LoadDeadline& deadline) -> Result<Model> {
    CUELIGHT_ASSIGN(const ModelInterface interface, ask_for_interface(*state_, name, deadline));
    CUELIGHT_ASSIGN(auto model, create_in_time(state_, interface.plan, name, options,
                                               Model::State::Use::kConnect, deadline));
    model->info.nodes = interface.nodes;
    model->info.weight_bytes = interface.weight_bytes;
    model->info.has_stages = interface.has_stages;
    return make_ready(std::move(model), name, options, deadline);
  });
}

}  // namespace cuelight
