#include "cuelight/runtime/compiler/scheduling/launch_graph.h"

#include <unordered_set>

namespace cuelight {
namespace {

// Waits come just before their kernel and a notify just after. They are in its scope, except for the waits
// of the scope's first kernel and the notify of its last, which stay ordinary events.
void attach_events_to_kernels(TaskGraph& graph) {
  const auto attach = [](auto begin, auto end, TaskNode::Kind kind) {
    std::unordered_set<int64_t> begun;
    for (auto node = begin, loose = begin; node != end; ++node) {
      if (node->kind != TaskNode::Kind::kCompute) continue;
      const bool is_outermost = begun.insert(node->scope).second;
      for (; loose != node; ++loose) {
        if (loose->kind == kind) loose->scope = is_outermost ? TaskNode::kUnfused : node->scope;
      }
    }
  };
  attach(graph.nodes.begin(), graph.nodes.end(), TaskNode::Kind::kWait);
  attach(graph.nodes.rbegin(), graph.nodes.rend(), TaskNode::Kind::kNotify);
}

}  // namespace

DeadlockLoop begin_deadlock_loop(const Placement& placement) {
  Table<StepId, bool> is_awaited(placement.tasks.size());
  Table<LaunchId, size_t> sizes(placement.origins.size());
  for (const Task& task : placement.tasks) {
    ++sizes[task.launch];
    for (const StepId awaited : task.waits) is_awaited[awaited] = true;
  }

  TaskGraph graph{.device = {.vector = placement.device_cores}};
  auto next_id = static_cast<int64_t>(placement.tasks.size());
  for (const StepId step : placement.tasks.ids()) {
    const Task& task = placement.tasks[step];
    const auto add_event = [&](TaskNode::Kind kind, StepId notifier) {
      graph.nodes.push_back(
          {.id = next_id++, .stream = index_of(task.stream), .kind = kind, .event = index_of(notifier)});
    };
    for (const StepId awaited : task.waits) add_event(TaskNode::Kind::kWait, awaited);
    graph.nodes.push_back(
        {.id = index_of(step),
         .stream = index_of(task.stream),
         .scope = sizes[task.launch] > 1 ? int64_t{index_of(task.launch)} : TaskNode::kUnfused,
         .demand = {.vector = task.cores}});
    if (is_awaited[step]) add_event(TaskNode::Kind::kNotify, step);
  }
  attach_events_to_kernels(graph);
  return DeadlockLoop(std::move(graph), attach_events_to_kernels);
}

void adopt_cuts(const TaskGraph& graph, Placement& placement) {
  struct Piece {
    LaunchId launch = kNoLaunch;
    int64_t scope = TaskNode::kUnfused;
  };
  Table<LaunchId, Piece> pieces(placement.origins.size());
  Table<LaunchId, LaunchOrigin> origins;
  for (const TaskNode& node : graph.nodes) {
    if (node.kind != TaskNode::Kind::kCompute) continue;
    Task& task = placement.tasks[static_cast<StepId>(node.id)];
    const LaunchOrigin& origin = placement.origins[task.launch];
    Piece& piece = pieces[task.launch];
    if (node.scope == TaskNode::kUnfused || node.scope != piece.scope) {
      piece = {origins.add(piece.launch == kNoLaunch ? origin : LaunchOrigin{origin.scope, Cut::kDeadlock}),
               node.scope};
    }
    task.launch = piece.launch;
  }
  placement.origins = std::move(origins);
}

}  // namespace cuelight
