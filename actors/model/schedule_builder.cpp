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

void warn_of_unformed_scopes(const ResolvedOptions& directives, const Schedule& schedule, const Log& log) {
  const Table<LaunchId, LaunchOrigin>& origins = schedule.placement.origins;
  for (const ResolvedOptions::Scope& scope : directives.scopes) {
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

}  // namespace

struct ScheduleBuilder::Job {
  Done done;
  StagePlan& bench;
  Order order;
  std::shared_ptr<Binder> binder;
  uint64_t generation = 0;
  Program program;
  std::unique_ptr<BoundProgram> kernels;
  VerifiedPlacement draft;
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
      cpu_notices_(std::move(fallback_warnings)) {}

void ScheduleBuilder::add_stage(Plan plan, ResolvedOptions directives) {
  StagePlan& bench = benches_.emplace_back();
  bench.shape_inputs = find_shape_inputs(*plan.graph);
  bench.plan = std::move(plan);
  bench.directives = std::move(directives);
}

std::vector<bool> ScheduleBuilder::known_inputs(const Request& request) const {
  std::vector<bool> known = benches_[request.stage].shape_inputs;
  for (size_t port = 0; port < request.known.size(); ++port) known[port] = known[port] || request.known[port];
  return known;
}

std::string ScheduleBuilder::key_of(const Request& request) const {
  if (request.known.empty()) return signature_key(request.inputs, benches_[request.stage].shape_inputs);
  const std::vector<bool> known = known_inputs(request);
  return "\xff" + std::string(known.begin(), known.end()) + signature_key(request.inputs, known);
}

Result<ScheduleBuilder::Order> ScheduleBuilder::order_for(const Request& request) const {
  CUELIGHT_ASSIGN(Signature signature, signature_of(request.inputs, known_inputs(request)));
  return Order{request.stage, std::move(signature), request.account};
}

void ScheduleBuilder::make(RunId run, Order order, Done done) {
  StagePlan& bench = benches_[order.stage];
  const auto job = std::make_shared<Job>(Job{std::move(done), bench, std::move(order)});
  const auto self = shared_from_this();
  const auto after_loop = [self, job, run](Result<DeadlockLoop> loop) {
    job->loop = std::move(loop);
    self->services_.scheduler.compile(
        run, [self, job] { job->done(guarded([&] { return self->finish(*job); })); });
  };
  services_.scheduler.compile(run, [self, job, run, after_loop] {
    const Status drafted = guarded([&] { return self->draft(*job); });
    if (!drafted) return job->done(Failure(drafted.error()));
    run_deadlock_loop(run, std::move(*job->loop), self->device_, self->services_, after_loop);
  });
}

// A device that has restarted has lost what the old binder packed.
void ScheduleBuilder::take_binder(Job& job) {
  const std::lock_guard lock(binder_mutex_);
  job.generation = services_.device.generation();
  if (!binder_ || generation_ != job.generation) {
    binder_.reset();
    binder_ = memory_->make_binder();
    generation_ = job.generation;
  }
  job.binder = binder_;
}

// Only what it folds draws on an account. Packed weights count as the model's.
Result<Program> ScheduleBuilder::program_for(const Job& job, const Target& target) const {
  const Order& order = job.order;
  const MemoryAccount::Owner own = order.account ? MemoryAccount::Owner() : services_.memory.open_account();
  const LimitScope limits({order.go_on, order.account ? order.account : own.get(), services_.memory.cap()});
  return make_program(job.bench.plan, order.signature, target);
}

Status ScheduleBuilder::draft(Job& job) {
  const LimitScope limits({job.order.go_on});
  const Target& target = services_.device.target();
  CUELIGHT_ASSIGN(job.program, program_for(job, target));
  CUELIGHT_TRY(memory_->await_room(job.order.account.get()));
  take_binder(job);
  const std::shared_ptr<Binder> binder = std::move(job.binder);
  Result<std::unique_ptr<BoundProgram>> kernels = binder->bind(job.program);
  if (!kernels && kernels.error().kind == ErrorKind::kUnsupported && target.takes_halves) {
    Target with_stand_ins = target;
    with_stand_ins.takes_halves = nullptr;
    CUELIGHT_ASSIGN(job.program, program_for(job, with_stand_ins));
    kernels = binder->bind(job.program);
  }
  CUELIGHT_ASSIGN(job.kernels, std::move(kernels));
  const ScheduleLimits room{job.kernels->widths(), limits_.streams, limits_.events};
  CUELIGHT_ASSIGN(job.draft,
                  choose_placement(job.bench.plan, job.bench.directives, job.program, target, room));
  CUELIGHT_TRY(check_stop());
  job.loop = begin_deadlock_loop(job.draft.placement);
  return check_stop();
}

Result<SharedSchedule> ScheduleBuilder::finish(Job& job) {
  if (!job.loop) return within("the deadlock check failed", job.loop.error());
  CUELIGHT_ASSIGN(Schedule schedule,
                  finish_schedule(std::move(job.program), std::move(job.draft), *job.loop));
  warn_of_unformed_scopes(job.bench.directives, schedule, services_.log);
  std::call_once(job.bench.first_finished, [&] { job.bench.plan.release_weight_pages(); });
  std::shared_ptr<BoundSchedule> bound = std::move(*job.kernels).place(std::move(schedule));
  bound->generation = job.generation;
  if (services_.device.has_own_memory())
    cpu_notices_->announce(*bound, services_.device.name(), services_.log);
  return bound;
}

}  // namespace cuelight
