#pragma once

#include <unordered_map>

#include "cuelight/runtime/ops/rule.h"
#include "cuelight/runtime/plan/plan.h"
#include "cuelight/runtime/stages/assign.h"

namespace cuelight {

// Nodes whose shapes are known together, as a model of their own. Its inputs leave their types open, but for
// those that have a default.
struct Stage {
  Plan plan;
  Table<NodeId, NodeId> whole_nodes;     // What its ids are in the whole graph.
  Table<ValueId, ValueId> whole_values;  // Likewise.
  bool is_in_body = false;
};

// One thing for a run to do: a node that stands between stages, or else a stage.
struct Action {
  NodeId node = kNoNode;
  uint32_t stage = 0;
  std::vector<ValueId> last_reads;  // What no later action needs.
};

// A graph, cut as assign_stages() has numbered it.
class Staging {
 public:
  explicit Staging(const Plan& plan);

  // Before any run: lets each rule that has `prepare` build its nodes' tables.
  Status prepare_nodes();
  // Null for any other node.
  const Prepared* prepared(NodeId node) const;

  const Graph& graph() const { return *graph_; }
  const std::vector<Stage>& stages() const { return stages_; }
  // In order. Of the main graph too.
  std::span<const Action> actions_of(BodyId body) const;
  // Those of a body's outputs that it makes or takes itself.
  std::span<const ValueId> own_outputs_of(BodyId body) const { return own_outputs_.at(body); }

  // The main graph's first stage, if it reads only the model's inputs, so that their shapes decide its
  // schedule.
  std::optional<uint32_t> opening() const { return opening_; }
  // From an item for each of the model's inputs, those for the opening stage's.
  template <class Item>
  std::vector<Item> for_opening(const std::vector<Item>& items) const {
    std::vector<Item> chosen;
    chosen.reserve(opening_ports_.size());
    for (const size_t port : opening_ports_) chosen.push_back(items[port]);
    return chosen;
  }

 private:
  using ValueTest = std::function<bool(ValueId)>;
  // Returns what the body reads of the graphs around it. It may free those of them that end inside it.
  std::vector<ValueId> find_last_reads(BodyId body, std::span<const ValueId> outputs,
                                       const Table<ValueId, BodyId>& homes, const ValueTest& ends_inside);
  void find_opening();

  std::shared_ptr<const Graph> graph_;
  std::unordered_map<NodeId, PreparedPtr> prepared_;  // They may hold views of the graph.
  std::vector<Stage> stages_;
  std::unordered_map<BodyId, std::vector<Action>> actions_;
  std::unordered_map<BodyId, std::vector<ValueId>> own_outputs_;
  std::optional<uint32_t> opening_;
  std::vector<size_t> opening_ports_;
};

}  // namespace cuelight
