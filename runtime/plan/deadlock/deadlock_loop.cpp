#include "cuelight/runtime/plan/deadlock/deadlock_loop.h"

#include <map>
#include <utility>

namespace cuelight {

DeadlockLoop::DeadlockLoop(TaskGraph graph, std::function<void(TaskGraph&)> normalize)
    : graph_(std::move(graph)), normalize_(std::move(normalize)) {}

Status DeadlockLoop::take(std::span<const Split> splits) {
  if (is_done_) return invalid("the device answered after the deadlock loop had ended");
  if (splits.empty()) {
    ++rounds_;
    is_done_ = true;
    return {};
  }
  CUELIGHT_ASSIGN(const SplitsByNode by_node, match(splits));
  if (++rounds_ <= kRoundsOfCuts) {
    cut(by_node);
    splits_.insert(splits_.end(), splits.begin(), splits.end());
  } else {
    unfuse(by_node);
  }
  if (normalize_) normalize_(graph_);
  return {};
}

Result<DeadlockLoop::SplitsByNode> DeadlockLoop::match(std::span<const Split> splits) const {
  std::map<int64_t, const Split*> unmatched;
  for (const Split& split : splits) {
    if (split.kind > Split::Kind::kExclude || split.reason > Split::Reason::kDeadlock) {
      return invalid("the device's split at node {} has an unknown kind or reason", split.node);
    }
    if (!unmatched.emplace(split.node, &split).second) {
      return invalid("the device asked for two splits at node {}", split.node);
    }
  }
  SplitsByNode by_node(graph_.nodes.size());
  std::set<int64_t> begun;
  for (size_t i = 0; i < by_node.size(); ++i) {
    const TaskNode& node = graph_.nodes[i];
    if (node.scope == TaskNode::kUnfused) continue;
    const bool is_first = begun.insert(node.scope).second;
    const auto found = unmatched.find(node.id);
    if (found == unmatched.end()) continue;
    if (is_first && found->second->kind == Split::Kind::kBefore) {
      return invalid("the device asked for a cut before node {}, which already begins its scope", node.id);
    }
    by_node[i] = found->second;
    unmatched.erase(found);
  }
  if (!unmatched.empty()) {
    return invalid("the device asked for a split at node {}, which is in no scope", unmatched.begin()->first);
  }
  return by_node;
}

void DeadlockLoop::cut(const SplitsByNode& splits) {
  struct Piece {
    int64_t scope;
    bool has_members = false;
    bool is_closed = false;
  };
  for (const TaskNode& node : graph_.nodes) scopes_seen_.insert(node.scope);
  std::map<int64_t, Piece> latest;  // Of each scope.
  for (size_t i = 0; i < splits.size(); ++i) {
    TaskNode& node = graph_.nodes[i];
    if (node.scope == TaskNode::kUnfused) continue;
    Piece& piece = latest.try_emplace(node.scope, Piece{node.scope}).first->second;
    if (splits[i] && piece.has_members) piece.is_closed = true;
    if (splits[i] && splits[i]->kind == Split::Kind::kExclude) {
      node.scope = TaskNode::kUnfused;
      continue;
    }
    if (piece.is_closed) piece = {new_scope()};
    piece.has_members = true;
    node.scope = piece.scope;
  }
}

void DeadlockLoop::unfuse(const SplitsByNode& splits) {
  std::map<int64_t, Split::Reason> at_fault;
  for (size_t i = 0; i < splits.size(); ++i) {
    if (splits[i]) at_fault.emplace(graph_.nodes[i].scope, splits[i]->reason);
  }
  for (TaskNode& node : graph_.nodes) {
    const auto fault = at_fault.find(node.scope);
    if (fault == at_fault.end()) continue;
    splits_.push_back({node.id, Split::Kind::kExclude, fault->second});
    node.scope = TaskNode::kUnfused;
  }
}

// The lowest that is free, since one above the highest could overflow.
int64_t DeadlockLoop::new_scope() {
  while (scopes_seen_.contains(next_scope_)) ++next_scope_;
  return next_scope_++;
}

Verdict DeadlockLoop::verdict() const {
  Verdict verdict{.rounds = rounds_, .splits = splits_};
  std::map<int64_t, size_t> places;
  for (const TaskNode& node : graph_.nodes) {
    if (node.scope == TaskNode::kUnfused) continue;
    const auto [place, is_new] = places.try_emplace(node.scope, verdict.scopes.size());
    if (is_new) verdict.scopes.emplace_back();
    verdict.scopes[place->second].push_back(node.id);
  }
  return verdict;
}

}  // namespace cuelight
