#pragma once

#include "cuelight/runtime/compiler/half_precision.h"
#include "cuelight/runtime/compiler/prepare/resolved_options.h"
#include "cuelight/runtime/compiler/signature.h"
#include "cuelight/runtime/compiler/target.h"
#include "cuelight/runtime/plan/deadlock/deadlock_loop.h"
#include "cuelight/runtime/plan/plan.h"

// The per-shape half of compiling, in three parts. The device binds the program after the first, and takes
// part in the deadlock loop after the second.

namespace cuelight {

// A model's operations after fusion. It refers to the plan's graph.
struct FusedFlow {
  Dataflow flow;
  RetypedValues retyped;
};
Result<FusedFlow> make_fused_flow(const Plan& plan, const Signature& signature, const Target& target);
Result<Program> make_program(const Plan& plan, const Signature& signature, const Target& target);

// What the device offers to one run of a program.
struct ScheduleLimits {
  Table<StepId, int64_t> widths;  // How many cores each step could keep busy.
  uint32_t streams = ScheduleOptions::kMaxStreams;
  uint32_t events = UINT32_MAX;
};

// A placement that has passed the verifier, but not yet the deadlock loop.
struct VerifiedPlacement {
  Placement placement;
  bool is_stored = false;
};

// Takes a placement that the plan stores, if one fits.
Result<VerifiedPlacement> choose_placement(const Plan& plan, const ResolvedOptions& resolved,
                                           const Program& program, const Target& target,
                                           const ScheduleLimits& limits);

// `loop` came from begin_deadlock_loop(), and is done.
Result<Schedule> finish_schedule(Program program, VerifiedPlacement verified, const DeadlockLoop& loop);

}  // namespace cuelight
