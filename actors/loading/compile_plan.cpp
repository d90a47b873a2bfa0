#include <fmt/format.h>

#include "cuelight/actors/api/state_tensor_state.h"
#include "cuelight/actors/api/stream_state.h"
#include "cuelight/actors/cluster/remote_deadlock_check.h"
#include "cuelight/actors/cluster/worker_query.h"
#include "cuelight/actors/loading/load_steps.h"
#include "cuelight/actors/loading/precompile.h"
#include "cuelight/runtime/plan/plan_file.h"

namespace cuelight {
namespace {

// The model may be a plan itself, and its weights may begin like one.
Status check_not_an_input(const std::filesystem::path& plan_path, const ModelSource& model,
                          const Graph& graph) {
  std::error_code absent;
  const auto is_target = [&](const std::filesystem::path& source) {
    return std::filesystem::equivalent(source, plan_path, absent);
  };
  if ((model.bytes || !is_target(model.path)) && std::ranges::none_of(graph.data_files, is_target)) return {};
  return invalid("the plan would replace '{}', which is the model or its weights; give it another name",
                 plan_path.string());
}

// For the runtime's cores.
Result<std::vector<StoredSchedule>> schedules_to_store(const std::shared_ptr<Runtime::State>& runtime,
                                                       const Plan& plan, const std::filesystem::path& path,
                                                       const ModelOptions& options,
                                                       const LoadDeadline& deadline) {
  CUELIGHT_ASSIGN(const auto model,
                  create_in_time(runtime, plan, path, options, Model::State::Use::kCompile, deadline));
  const UnloadGuard unload_guard(model.get());
  CUELIGHT_ASSIGN(const Precompiled ahead, naming(path, precompile(*model, deadline)));
  if (ahead.schedules.empty()) CUELIGHT_TRY(naming(path, try_strict_checks(*model, deadline)));
  std::vector<StoredSchedule> stored;
  stored.reserve(ahead.schedules.size());
  for (const SharedSchedule& bound : ahead.schedules) stored.push_back(store(bound->schedule()));
  return stored;
}

// For each number of cores that a worker has, with such a worker as the judge of the deadlock loop.
Result<std::vector<StoredSchedule>> schedules_for_workers(Runtime::State& client, const Plan& plan,
                                                          const std::filesystem::path& path,
                                                          ModelOptions options,
                                                          const LoadDeadline& deadline) {
  std::vector<std::string> faults;
  std::map<int, std::vector<std::string>> by_cores;
  for (const Offer& offer : gather_offers(client, deadline, faults))
    by_cores[offer.host.cores].push_back(offer.host.name);
  if (by_cores.empty()) return unavailable("{}", fmt::join(faults, "; "));
  for (const std::string& fault : faults) client.log.write(LogLevel::kWarning, "left out: {}", fault);

  const PoolLimits pool = options.pool ? options.pool->state().limits : client.device_pool;
  options.pool.reset();
  std::vector<StoredSchedule> stored;
  for (const auto& [cores, workers] : by_cores) {
    CUELIGHT_ASSIGN(
        const auto runtime,
        Runtime::State::create({.threads = cores, .log_level = client.log.level(), .pool = pool}));
    runtime->remote_checker =
        client.actors->spawn(make_remote_deadlock_check(*client.network, workers, client.services));
    ModelOptions own = options;
    for (StateBinding& state : own.states) {
      CUELIGHT_ASSIGN(state.tensor,
                      Runtime(runtime).make_state(state.tensor.name(), state.tensor.state().initial));
    }
    CUELIGHT_ASSIGN(std::vector<StoredSchedule> made, schedules_to_store(runtime, plan, path, own, deadline));
    std::ranges::move(made, std::back_inserter(stored));
  }
  return stored;
}

}  // namespace

Status Runtime::compile(const ModelSource& source, const std::filesystem::path& plan_path,
                        const ModelOptions& options) const {
  const std::filesystem::path& path = source.path;
  return within_deadline(path, options, [&](const LoadDeadline& deadline) -> Status {
    CUELIGHT_TRY(check_plan_destination(plan_path));  // Before the long part.
    CUELIGHT_ASSIGN(Plan plan,
                    open_within_limits(*state_, source, options, PlanLifetime::kForTheCall, deadline));
    CUELIGHT_TRY(check_not_an_input(plan_path, source, *plan.graph));
    CUELIGHT_ASSIGN(plan.schedules, state_->cluster
                                        ? schedules_for_workers(*state_, plan, path, options, deadline)
                                        : schedules_to_store(state_, plan, path, options, deadline));
    const LimitScope limits({[&] { return deadline.check(); }});
    return write_plan(plan_path, plan);
  });
}

}  // namespace cuelight
