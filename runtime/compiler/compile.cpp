#include "cuelight/runtime/compiler/compile.h"

#include "cuelight/runtime/compiler/choose_forms.h"
#include "cuelight/runtime/compiler/lower.h"
#include "cuelight/runtime/compiler/scheduling/arena_layout.h"
#include "cuelight/runtime/compiler/scheduling/launch_graph.h"
#include "cuelight/runtime/compiler/scheduling/scopes.h"
#include "cuelight/runtime/compiler/scheduling/streams.h"
#include "cuelight/runtime/compiler/shards/insert_exchanges.h"
#include "cuelight/runtime/plan/verify.h"
#include "cuelight/runtime/support/work_limits.h"

namespace cuelight {
namespace {

// A step that only moves data has the tightest limit of the steps on either side of it.
Table<StepId, int> core_limits(const ResolvedOptions& resolved, const Program& program) {
  Table<StepId, int> most_cores(program.steps.size(), ResolvedOptions::ForNode().core_limit);
  for (const StepId step : program.steps.ids()) {
    for (const NodeId node : program.steps[step].nodes)
      most_cores[step] = std::min(most_cores[step], resolved.nodes[node].core_limit);
    for (const StepId writer : program.predecessors(step)) {
      if (program.steps[step].nodes.empty()) most_cores[step] = most_cores[writer];
      if (program.steps[writer].nodes.empty())
        most_cores[writer] = std::min(most_cores[writer], most_cores[step]);
    }
  }
  return most_cores;
}

Result<Placement> place(const ResolvedOptions& resolved, const Program& program, const Target& target,
                        const ScheduleLimits& limits) {
  Placement placement{.device_cores = target.cores};
  const Table<StepId, int> most_cores = core_limits(resolved, program);
  for (const StepId step : program.steps.ids()) {
    placement.tasks.add({.cores = static_cast<int>(std::clamp<int64_t>(
                             limits.widths[step], 1, std::min(target.cores, most_cores[step])))});
  }

  const bool is_forced = resolved.streams != ScheduleOptions::kAutoStreams;
  const auto wanted = static_cast<uint32_t>(is_forced ? resolved.streams
                                                      : std::min(target.cores, ScheduleOptions::kMaxStreams));
  // One stream needs no event, so this ends.
  for (uint32_t limit = std::min(wanted, limits.streams);; limit = placement.stream_count - 1) {
    assign_streams(program, target, limit, is_forced, placement);
    CUELIGHT_TRY(check_stop());
    const Clocks clocks = add_events(program, placement);
    CUELIGHT_TRY(check_stop());
    if (count_events(placement) > limits.events) continue;
    CUELIGHT_TRY(form_launches(program, resolved, clocks, placement));
    CUELIGHT_TRY(check_stop());
    CUELIGHT_TRY(lay_out_arena(program, clocks, placement));
    return placement;
  }
}

void allow_bfloat16(Operation& operation) {
  if (auto* form = std::get_if<NodeForm>(&operation.form)) form->may_round_to_bfloat16 = true;
  std::ranges::for_each(operation.expansion, allow_bfloat16);
}

Failure unsafe(const VerifiedPlacement& verified, std::string_view why) {
  if (verified.is_stored) return invalid("the plan's schedule is unsafe: {}", why);
  return failure(ErrorKind::kInternal, "the compiler made an unsafe schedule: {}", why);
}

}  // namespace

Result<FusedFlow> make_fused_flow(const Plan& plan, const Signature& signature, const Target& target) {
  const Rounding rounding = rounding_of(plan.options, target);
  CUELIGHT_ASSIGN(Facts facts, infer_graph(*plan.graph, signature, rounding, target.evaluate));
  Dataflow flow(*plan.graph, std::move(facts));
  CUELIGHT_ASSIGN(RetypedValues retyped, retype_halves(*plan.graph, flow, rounding, target));
  CUELIGHT_TRY(choose_forms(flow, plan.options.fuse, target, retyped));
  if (plan.options.precision == Precision::kBfloat16) {
    for (Operation& operation : flow.operations()) allow_bfloat16(operation);
  }
  CUELIGHT_TRY(check_stop());
  return FusedFlow{std::move(flow), std::move(retyped)};
}

Result<Program> make_program(const Plan& plan, const Signature& signature, const Target& target) {
  CUELIGHT_ASSIGN(FusedFlow fused, make_fused_flow(plan, signature, target));
  if (plan.options.shard) CUELIGHT_TRY(insert_exchanges(fused, *plan.options.shard));
  return lower(plan.graph, std::move(fused.flow), fused.retyped, target);
}

Result<VerifiedPlacement> choose_placement(const Plan& plan, const ResolvedOptions& resolved,
                                           const Program& program, const Target& target,
                                           const ScheduleLimits& limits) {
  const Placement* stored = find_placement(plan, program, target.cores);
  VerifiedPlacement verified{.is_stored = stored && stored->stream_count <= limits.streams &&
                                          count_events(*stored) <= limits.events};
  CUELIGHT_ASSIGN(verified.placement,
                  verified.is_stored ? Result<Placement>(*stored) : place(resolved, program, target, limits));
  CUELIGHT_TRY(check_stop());
  if (const Status sound = verify(program, verified.placement); !sound)
    return unsafe(verified, sound.error().message);
  return verified;
}

Result<Schedule> finish_schedule(Program program, VerifiedPlacement verified, const DeadlockLoop& loop) {
  const size_t launches = verified.placement.origins.size();
  adopt_cuts(loop.graph(), verified.placement);
  if (verified.is_stored && verified.placement.origins.size() != launches)
    return unsafe(verified, "its super kernels can deadlock");
  Wiring wiring = wire_up(verified.placement);
  Table<LaunchId, double> nanoseconds_from(wiring.launches.size());
  double later = 0;
  for (size_t index = program.steps.size(); index-- > 0;) {
    const auto step = static_cast<StepId>(index);
    nanoseconds_from[verified.placement.tasks[step].launch] = later += program.steps[step].nanoseconds;
  }
  return Schedule{std::move(program), std::move(verified.placement), std::move(wiring),
                  std::move(nanoseconds_from)};
}

}  // namespace cuelight
