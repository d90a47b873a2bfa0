#include "cuelight/actors/model/schedule_builder.h"

#include "cuelight/actors/device/deadlock_actor.h"
#include "cuelight/actors/system/guarded.h"
#include "cuelight/actors/system/log.h"
#include "cuelight/actors/system/scheduler.h"
#include "cuelight/runtime/compiler/compile.h"
#include "cuelight/runtime/compiler/scheduling/launch_graph.h"
#include "cuelight/runtime/support/file.h"
#include "cuelight/runtime/support/printable.h"

namespace cuelight {
namespace {

void warn_of_unformed_scopes(const ResolvedOptions& resolved, const Schedule& schedule, const Log& log) {
  const Table<LaunchId, LaunchOrigin>& origins = schedule.placement.origins;
  for (const ResolvedOptions::Scope& scope : resolved.scopes) {
    const auto first = std::ranges::find(origins, scope.name, &LaunchOrigin::scope);
    if (first == origins.end()) {
      log.write(LogLevel::kWarning, "scope '{}' is empty: none of its nodes has a step of its own",
                printable(scope.name));
    } else if (first->cut == Cut::kBypass) {
      log.write(LogLevel::kWarning,
                "scope '{}' stays unfused: {} is not in it, and stands between its members",
                printable(scope.name), schedule.program.describe(first->obstacle));
    }
  }
}

bool gathers_each_step(const Request& request) { return request.shard && request.shard->gathers_each_step; }

}  // namespace

struct ScheduleBuilder::Job {
  Done done;
  StagePlan& stage_plan;
  Spec spec;
  uint64_t generation = 0;
  Program program;
  std::unique_ptr<BoundProgram> kernels;
  VerifiedPlacement verified;
  Result<DeadlockLoop> loop = Failure(Error());
};

ScheduleBuilder::ScheduleBuilder(const PoolLimits& limits, ActorRef device,
                                 std::shared_ptr<ModelMemory> memory,
                                 std::shared_ptr<FallbackWarnings> fallback_warnings,
                                 const Services& services)
    : limits_(limits),
      device_(std::move(device)),
      services_(services),
      memory_(std::move(memory)),
      fallback_warnings_(std::move(fallback_warnings)) {}

uint32_t ScheduleBuilder::add_stage(Plan plan, ResolvedOptions resolved) {
  const std::lock_guard lock(stages_mutex_);
  StagePlan& stage_plan = stage_plans_.emplace_back();
  stage_plan.shape_inputs = find_shape_inputs(*plan.graph);
  stage_plan.plan = std::move(plan);
  stage_plan.resolved = std::move(resolved);
  return stage_plans_.size() - 1;
}

ScheduleBuilder::StagePlan& ScheduleBuilder::stage_at(uint32_t stage) const {
  const std::lock_guard lock(stages_mutex_);
  return stage_plans_[stage];
}

std::vector<bool> ScheduleBuilder::known_inputs(const Request& request) const {
  std::vector<bool> known = stage_at(request.stage).shape_inputs;
  for (size_t port = 0; port < request.known.size(); ++port) known[port] = known[port] || request.known[port];
  return known;
}

std::string ScheduleBuilder::key_of(const Request& request) const {
  if (request.known.empty() && !gathers_each_step(request))
    return signature_key(request.inputs, stage_at(request.stage).shape_inputs);
  const std::vector<bool> known = known_inputs(request);
  return (gathers_each_step(request) ? "\xfe" : "\xff") + std::string(known.begin(), known.end()) +
         signature_key(request.inputs, known);
}

Result<ScheduleBuilder::Spec> ScheduleBuilder::spec_for(const Request& request) const {
  CUELIGHT_ASSIGN(Signature signature, signature_of(request.inputs, known_inputs(request)));
  return Spec{request.stage, std::move(signature), request.account, gathers_each_step(request),
              request.can_wait()};
}

void ScheduleBuilder::make(RunId run, Spec spec, Done done) {
  const auto job = std::make_shared<Job>(Job{std::move(done), stage_at(spec.stage), std::move(spec)});
  const auto self = shared_from_this();
  const auto after_loop = [self, job, run](Result<DeadlockLoop> loop) {
    job->loop = std::move(loop);
    self->services_.scheduler.compile(
        run, [self, job] { job->done(guarded([&] { return self->finish(*job); })); });
  };
  services_.scheduler.compile(run, [self, job, run, after_loop] {
    const Status prepared = guarded([&] { return self->prepare(*job); });
    if (!prepared) return job->done(Failure(prepared.error()));
    run_deadlock_loop(run, std::move(*job->loop), self->device_, self->services_, after_loop);
  });
}

// A device that has restarted has lost what the old binder packed.
std::shared_ptr<Binder> ScheduleBuilder::take_binder(Job& job) {
  const std::lock_guard lock(binder_mutex_);
  job.generation = services_.device.generation();
  if (!binder_ || generation_ != job.generation) {
    binder_.reset();
    binder_ = memory_->make_binder();
    generation_ = job.generation;
  }
  return binder_;
}

// Only what it folds draws on an account. Packed weights count as the model's.
Result<Program> ScheduleBuilder::program_for(const Job& job, const Target& target) const {
  const Spec& spec = job.spec;
  const MemoryAccount::Owner own =
      spec.account ? MemoryAccount::Owner() : services_.memory.open_account({}, spec.can_wait);
  const LimitScope limits({spec.stop_check, spec.account ? spec.account : own.get(), services_.memory.cap()});
  if (!spec.gathers_each_step) return make_program(job.stage_plan.plan, spec.signature, target);
  Plan observed = job.stage_plan.plan;
  observed.options.shard->gathers_each_step = true;
  return make_program(observed, spec.signature, target);
}

Status ScheduleBuilder::prepare(Job& job) {
  const LimitScope limits({job.spec.stop_check});
  const Target& target = services_.device.target();
  CUELIGHT_ASSIGN(job.program, program_for(job, target));
  CUELIGHT_TRY(memory_->await_free_memory(job.spec.account.get(), job.spec.can_wait));
  const std::shared_ptr<Binder> binder = take_binder(job);
  Result<std::unique_ptr<BoundProgram>> kernels = binder->bind(job.program);
  if (!kernels && kernels.error().kind == ErrorKind::kUnsupported && target.takes_halves) {
    Target without_halves = target;
    without_halves.takes_halves = nullptr;
    CUELIGHT_ASSIGN(job.program, program_for(job, without_halves));
    kernels = binder->bind(job.program);
  }
  CUELIGHT_ASSIGN(job.kernels, std::move(kernels));
  const ScheduleLimits resources{job.kernels->widths(), limits_.streams, limits_.events};
  CUELIGHT_ASSIGN(job.verified, choose_placement(job.stage_plan.plan, job.stage_plan.resolved, job.program,
                                                 target, resources));
  CUELIGHT_TRY(check_stop());
  job.loop = begin_deadlock_loop(job.verified.placement);
  return check_stop();
}

Result<SharedSchedule> ScheduleBuilder::finish(Job& job) {
  if (!job.loop) return within("the deadlock check failed", job.loop.error());
  CUELIGHT_ASSIGN(Schedule schedule,
                  finish_schedule(std::move(job.program), std::move(job.verified), *job.loop));
  warn_of_unformed_scopes(job.stage_plan.resolved, schedule, services_.log);
  std::call_once(job.stage_plan.first_finished, [&] { job.stage_plan.plan.release_weight_pages(); });
  std::shared_ptr<BoundSchedule> bound = std::move(*job.kernels).place(std::move(schedule));
  bound->generation = job.generation;
  if (services_.device.has_own_memory())
    fallback_warnings_->warn(*bound, services_.device.name(), services_.log);
  return bound;
}

}  // namespace cuelight
