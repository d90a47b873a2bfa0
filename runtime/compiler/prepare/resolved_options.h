#pragma once

#include "cuelight/runtime/plan/plan.h"

namespace cuelight {

enum class ScopeId : uint32_t {};
constexpr ScopeId kNoScope = kNone<ScopeId>;

constexpr std::string_view kAutomaticScope = "auto_stream";  // And the stream's number.

// A model's ScheduleOptions, checked and matched against its nodes once for all its schedules.
struct ResolvedOptions {
  struct Scope {
    std::string name;
    std::optional<ScheduleOptions::StrictCheck::Action> on_obstacle;
  };
  struct ForNode {
    ScopeId scope = kNoScope;
    int core_limit = std::numeric_limits<int>::max();
  };

  int streams = ScheduleOptions::kAutoStreams;
  bool automatic_scopes = true;
  Table<ScopeId, Scope> scopes;
  Table<NodeId, ForNode> nodes;
};

Result<ResolvedOptions> resolve_options(const Graph& graph, const ScheduleOptions& options);

// For a plan's own options, once other outputs have left some of its nodes out.
void drop_unmatched_patterns(const Graph& graph, ScheduleOptions& options);
// For a graph that has some of a model's nodes: the model's options, but no gears, states or schedules.
Plan plan_of_piece(const Plan& whole, Graph graph);

// Replaces the fields of `options` that `given` sets. Whether that changed any.
bool override_options(ScheduleOptions& options, const ScheduleOptions& given);

// Moves the scopes that nodes are marked with into the options.
void label_marked_scopes(Graph& graph, ScheduleOptions& options);

}  // namespace cuelight
