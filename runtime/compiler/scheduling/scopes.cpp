#include "cuelight/runtime/compiler/scheduling/scopes.h"

#include <cmath>
#include <map>
#include <utility>

#include "cuelight/runtime/ops/microsoft/key_value_cache.h"
#include "cuelight/runtime/support/printable.h"

namespace cuelight {
namespace {

using StrictAction = ScheduleOptions::StrictCheck::Action;

// A super kernel keeps other runs, also those of higher priority, from its cores. A cut costs a few µs.
constexpr double kLongestAutomaticNanoseconds = 5e6;

// One token of a decoder is the least that such a model can do for its caller, so it is never cut.
double longest_automatic_launch(const Program& program) {
  const auto decodes = [&](const Step& step) {
    const std::string& op = program.node_of(step).op;
    // Only one token of a Concat has that step outside an expansion.
    return op == (step.inner ? CacheChunks::kName : AppendToCache::kInPlaceName);
  };
  return std::ranges::any_of(program.steps, decodes) ? INFINITY : kLongestAutomaticNanoseconds;
}

// A step has the label of its first labelled node. One that only moves data joins a scope that surrounds it.
Table<StepId, ScopeId> label_steps(const Program& program, const ResolvedOptions& resolved,
                                   const Placement& placement) {
  struct Tail {
    ScopeId label = kNoScope;
    std::vector<StepId> movers;
  };
  Table<StreamId, Tail> tails(placement.stream_count);
  Table<StepId, ScopeId> labels(program.steps.size(), kNoScope);
  for (const StepId step : program.steps.ids()) {
    Tail& tail = tails[placement.tasks[step].stream];
    if (program.steps[step].nodes.empty()) {
      tail.movers.push_back(step);
      continue;
    }
    for (const NodeId node : program.steps[step].nodes) {
      if (labels[step] == kNoScope) labels[step] = resolved.nodes[node].scope;
    }
    for (const StepId mover : tail.movers) labels[mover] = tail.label == labels[step] ? tail.label : kNoScope;
    tail = {labels[step]};
  }
  return labels;
}

// What stands on a stream between a step and the member of its scope before it.
struct Gap {
  StepId member = kNoStep;
  StepId obstacle = kNoStep;
};

Table<StepId, Gap> find_gaps(const Table<StepId, ScopeId>& labels, const Placement& placement) {
  Table<StepId, Gap> gaps(labels.size());
  Table<StreamId, StepId> previous(placement.stream_count, kNoStep);
  std::map<std::pair<StreamId, ScopeId>, Gap> open;
  for (const StepId step : labels.ids()) {
    const StreamId stream = placement.tasks[step].stream;
    const StepId before = std::exchange(previous[stream], step);
    if (before == kNoStep || labels[before] == labels[step]) continue;
    open[{stream, labels[before]}] = {before, step};
    gaps[step] = open[{stream, labels[step]}];
  }
  return gaps;
}

class LaunchFormer {
 public:
  LaunchFormer(const Program& program, const ResolvedOptions& resolved, const Clocks& clocks,
               Placement& placement)
      : program_(program),
        resolved_(resolved),
        clocks_(clocks),
        placement_(placement),
        labels_(label_steps(program, resolved, placement)),
        gaps_(find_gaps(labels_, placement)),
        labelled_(resolved.scopes.size()),
        automatic_(placement.stream_count) {}

  Status form() {
    CUELIGHT_TRY(apply_strict_checks());
    for (const StepId step : program_.steps.ids()) {
      placement_.tasks[step].launch = labels_[step] == kNoScope ? join_automatic(step) : join_labelled(step);
    }
    return {};
  }

 private:
  // The piece of a scope that is taking steps.
  struct Labelled {
    LaunchId launch = kNoLaunch;
    StepId bypassed_for = kNoStep;
  };
  struct Automatic {
    LaunchId launch = kNoLaunch;
    double nanoseconds = 0;
    int cores = 0;
    int tightest = 0;  // The fewest cores that one of its steps needs while other streams could use the rest.
  };

  Status apply_strict_checks() {
    for (const StepId step : program_.steps.ids()) {
      const StepId obstacle = gaps_[step].obstacle;
      if (labels_[step] == kNoScope || obstacle == kNoStep) continue;
      const ResolvedOptions::Scope& scope = resolved_.scopes[labels_[step]];
      if (scope.on_obstacle == StrictAction::kAbort) {
        return invalid(
            "scope '{}' cannot be one super kernel: {} is not in it, and stands between its {} and {}",
            printable(scope.name), program_.describe(obstacle), program_.describe(gaps_[step].member),
            program_.describe(step));
      }
      StepId& bypassed_for = labelled_[labels_[step]].bypassed_for;
      if (scope.on_obstacle == StrictAction::kBypass && bypassed_for == kNoStep) bypassed_for = obstacle;
    }
    return {};
  }

  LaunchId join_labelled(StepId step) {
    Labelled& piece = labelled_[labels_[step]];
    const std::string& name = resolved_.scopes[labels_[step]].name;
    if (piece.bypassed_for != kNoStep)
      return placement_.origins.add({name, Cut::kBypass, piece.bypassed_for});
    const Gap& gap = gaps_[step];
    if (piece.launch == kNoLaunch) {
      piece.launch = placement_.origins.add({name});
    } else if (gap.obstacle != kNoStep && placement_.tasks[gap.member].launch == piece.launch) {
      piece.launch = placement_.origins.add({name, Cut::kObstacle, gap.obstacle});
    }
    return piece.launch;
  }

  LaunchId join_automatic(StepId step) {
    if (!resolved_.automatic_scopes) return placement_.origins.add({});
    const Task& task = placement_.tasks[step];
    const Automatic own{.nanoseconds = program_.steps[step].nanoseconds / task.cores,
                        .cores = task.cores,
                        .tightest = clocks_.has_concurrent_step(step) ? task.cores : placement_.device_cores};
    Automatic& piece = automatic_[task.stream];
    const Automatic joined{piece.launch, piece.nanoseconds + own.nanoseconds,
                           std::max(piece.cores, own.cores), std::min(piece.tightest, own.tightest)};
    const Cut cut = piece.launch == kNoLaunch         ? Cut::kNone
                    : gaps_[step].obstacle != kNoStep ? Cut::kObstacle
                    : joined.cores > joined.tightest  ? Cut::kWidth
                    : piece.nanoseconds > longest_    ? Cut::kLength
                                                      : Cut::kNone;
    if (piece.launch != kNoLaunch && cut == Cut::kNone) {
      piece = joined;
    } else {
      piece = own;
      piece.launch = placement_.origins.add(
          {fmt::format("{}{}", kAutomaticScope, index_of(task.stream)), cut, gaps_[step].obstacle});
    }
    return piece.launch;
  }

  const Program& program_;
  const ResolvedOptions& resolved_;
  const Clocks& clocks_;
  Placement& placement_;
  double longest_ = longest_automatic_launch(program_);
  Table<StepId, ScopeId> labels_;
  Table<StepId, Gap> gaps_;
  Table<ScopeId, Labelled> labelled_;
  Table<StreamId, Automatic> automatic_;
};

}  // namespace

Status form_launches(const Program& program, const ResolvedOptions& resolved, const Clocks& clocks,
                     Placement& placement) {
  return LaunchFormer(program, resolved, clocks, placement).form();
}

}  // namespace cuelight
