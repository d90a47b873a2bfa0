#pragma once

#include <functional>
#include <set>
#include <span>

#include "cuelight/messages/result.h"
#include "cuelight/runtime/plan/task_graph.h"

namespace cuelight {

// The compiling side of the deadlock loop. Whoever drives it shows graph() to the device, and passes the
// answer to take(), until is_done().
class DeadlockLoop {
 public:
  // From then on, a scope that is still at fault is unfused. The verdict lists that as an `exclude` of each
  // member.
  static constexpr int kRoundsOfCuts = 10;

  // `normalize` may move waits and notifies in and out of scopes after each round, so that the device is
  // asked about exactly what will run.
  explicit DeadlockLoop(TaskGraph graph, std::function<void(TaskGraph&)> normalize = {});

  const TaskGraph& graph() const { return graph_; }
  // A cut gives the later piece a scope number that the graph has never had. Fails for splits that name no
  // node of a scope or change nothing, so that the loop ends whatever the device says.
  Status take(std::span<const Split> splits);
  bool is_done() const { return is_done_; }
  Verdict verdict() const;

 private:
  // For each node, the split that names it, or null.
  using SplitsByNode = std::vector<const Split*>;

  Result<SplitsByNode> match(std::span<const Split> splits) const;
  void cut(const SplitsByNode& splits);
  void unfuse(const SplitsByNode& splits);
  int64_t new_scope();

  TaskGraph graph_;
  std::function<void(TaskGraph&)> normalize_;
  bool is_done_ = false;
  int rounds_ = 0;
  std::vector<Split> splits_;
  std::set<int64_t> scopes_seen_;
  int64_t next_scope_ = 0;
};

}  // namespace cuelight
