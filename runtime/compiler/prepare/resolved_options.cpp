#include "cuelight/runtime/compiler/prepare/resolved_options.h"

#include <re2/re2.h>

#include "cuelight/runtime/stages/assign.h"
#include "cuelight/runtime/support/nearest_name.h"
#include "cuelight/runtime/support/printable.h"

namespace cuelight {
namespace {

Result<std::vector<NodeId>> matching_nodes(const Graph& graph, const std::string& pattern) {
  const RE2 expression(pattern, RE2::Quiet);
  if (!expression.ok())
    return invalid("'{}' is not a regular expression: {}", printable(pattern), expression.error());
  std::vector<NodeId> nodes;
  for (const NodeId id : graph.nodes.ids()) {
    if (RE2::PartialMatch(graph.nodes[id].name, expression)) nodes.push_back(id);
  }
  if (!nodes.empty()) return nodes;
  std::vector<std::string_view> names;
  names.reserve(graph.nodes.size());
  for (const Node& node : graph.nodes) names.push_back(node.name);
  return invalid("'{}' matches no node{}", printable(pattern), did_you_mean(pattern, names));
}

ScopeId find_scope(const ResolvedOptions& resolved, std::string_view name) {
  const auto found = std::ranges::find(resolved.scopes, name, &ResolvedOptions::Scope::name);
  return found == resolved.scopes.end() ? kNoScope : static_cast<ScopeId>(found - resolved.scopes.begin());
}

Status label_scope(const Graph& graph, const ScheduleOptions::Scope& scope, ResolvedOptions& resolved) {
  if (scope.name.empty()) return invalid("it needs a name");
  if (scope.name.starts_with(kAutomaticScope)) return invalid("that name is kept for the automatic scopes");
  ScopeId id = find_scope(resolved, scope.name);
  if (id == kNoScope) id = resolved.scopes.add({scope.name});
  CUELIGHT_ASSIGN(const std::vector<NodeId> nodes, matching_nodes(graph, scope.pattern));
  for (const NodeId node : nodes) {
    ScopeId& label = resolved.nodes[node].scope;
    if (label != kNoScope && label != id) {
      return invalid("{} is in scope '{}' too", describe(graph.nodes[node]),
                     printable(resolved.scopes[label].name));
    }
    label = id;
  }
  return {};
}

Status set_strict_checks(const std::vector<ScheduleOptions::StrictCheck>& checks, ResolvedOptions& resolved) {
  for (const auto& check : checks) {
    if (!check.scope.empty()) continue;
    for (ResolvedOptions::Scope& scope : resolved.scopes) scope.on_obstacle = check.action;
  }
  for (const auto& check : checks) {
    if (check.scope.empty()) continue;
    const ScopeId id = find_scope(resolved, check.scope);
    if (id == kNoScope)
      return invalid("a strict check is set for '{}', but no scope has that name", printable(check.scope));
    resolved.scopes[id].on_obstacle = check.action;
  }
  return {};
}

// A super kernel lies within one stage.
Status check_scopes_against_stages(const Graph& graph, const ResolvedOptions& resolved) {
  Table<ScopeId, const Node*> firsts(resolved.scopes.size());
  for (const NodeId id : graph.nodes.ids()) {
    const ScopeId scope = resolved.nodes[id].scope;
    if (scope == kNoScope ||
        resolved.scopes[scope].on_obstacle != ScheduleOptions::StrictCheck::Action::kAbort)
      continue;
    const Node& node = graph.nodes[id];
    const Node* first = firsts[scope] = firsts[scope] ? firsts[scope] : &node;
    if (is_on_device(node) && node.within == first->within && node.stage == first->stage) continue;
    return invalid(
        "scope '{}' cannot be one super kernel: {} {}", printable(resolved.scopes[scope].name),
        describe(node),
        is_on_device(node) ? "is in another stage than " + describe(*first) : "runs between two stages");
  }
  return {};
}

Status limit_cores(const Graph& graph, const ScheduleOptions::CoreLimit& limit, ResolvedOptions& resolved) {
  if (limit.cores < 1) return invalid("{} cores are too few", limit.cores);
  CUELIGHT_ASSIGN(const std::vector<NodeId> nodes, matching_nodes(graph, limit.pattern));
  for (const NodeId node : nodes)
    resolved.nodes[node].core_limit = std::min(resolved.nodes[node].core_limit, limit.cores);
  return {};
}

void drop_checks_of_no_scope(ScheduleOptions& options) {
  std::erase_if(options.strict_checks, [&](const auto& check) {
    return !check.scope.empty() &&
           !std::ranges::count(options.scopes, check.scope, &ScheduleOptions::Scope::name);
  });
}

}  // namespace

Result<ResolvedOptions> resolve_options(const Graph& graph, const ScheduleOptions& options) {
  ResolvedOptions resolved{.streams = options.streams.value_or(ScheduleOptions::kAutoStreams),
                           .automatic_scopes = options.super_kernels.value_or(true)};
  if (resolved.streams < 0 || resolved.streams > ScheduleOptions::kMaxStreams) {
    return invalid("{} streams were asked for; give 1 to {}", resolved.streams, ScheduleOptions::kMaxStreams);
  }
  resolved.nodes.resize(graph.nodes.size());
  for (const auto& scope : options.scopes) {
    if (const Status done = label_scope(graph, scope, resolved); !done) {
      return within(fmt::format("scope '{}'", printable(scope.name)), done.error());
    }
  }
  CUELIGHT_TRY(set_strict_checks(options.strict_checks, resolved));
  CUELIGHT_TRY(check_scopes_against_stages(graph, resolved));
  for (const auto& limit : options.core_limits) {
    if (const Status done = limit_cores(graph, limit, resolved); !done)
      return within("a core limit", done.error());
  }
  return resolved;
}

void label_marked_scopes(Graph& graph, ScheduleOptions& options) {
  constexpr size_t kLongestPattern = 16 << 10;  // Far below what RE2 compiles.
  std::map<std::string, size_t> last_of_scope;
  for (Node& node : graph.nodes) {
    if (node.scope.empty()) continue;
    const auto [last, is_new] = last_of_scope.try_emplace(node.scope);
    if (is_new || options.scopes[last->second].pattern.size() > kLongestPattern) {
      last->second = options.scopes.size();
      options.scopes.push_back({node.scope});
    }
    std::string& pattern = options.scopes[last->second].pattern;
    pattern += fmt::format("{}^{}$", pattern.empty() ? "" : "|", RE2::QuoteMeta(node.name));
    node.scope.clear();
  }
}

void drop_unmatched_patterns(const Graph& graph, ScheduleOptions& options) {
  const auto is_unmatched = [&](const auto& rule) { return !matching_nodes(graph, rule.pattern); };
  std::erase_if(options.scopes, is_unmatched);
  std::erase_if(options.core_limits, is_unmatched);
  drop_checks_of_no_scope(options);
}

Plan plan_of_piece(const Plan& whole, Graph graph) {
  Plan piece{.options = whole.options, .weight_files = whole.weight_files};
  piece.options.gears.clear();
  piece.options.states.clear();
  drop_unmatched_patterns(graph, piece.options.schedule);
  piece.graph = std::make_shared<Graph>(std::move(graph));
  return piece;
}

bool override_options(ScheduleOptions& options, const ScheduleOptions& given) {
  const ScheduleOptions before = options;
  if (given.streams) options.streams = given.streams;
  if (given.super_kernels) options.super_kernels = given.super_kernels;
  if (!given.scopes.empty()) {
    options.scopes = given.scopes;
    drop_checks_of_no_scope(options);
  }
  if (!given.strict_checks.empty()) options.strict_checks = given.strict_checks;
  if (!given.core_limits.empty()) options.core_limits = given.core_limits;
  return options != before;
}

}  // namespace cuelight
