#pragma once

#include <initializer_list>

#include "cuelight/runtime/graph/graph.h"

namespace cuelight {

// Which nodes must stay in one part of a model, and the graph as it is seen without shapes to decide that.
class CutConstraints {
 public:
  explicit CutConstraints(const Graph& graph);

  const Graph& graph() const { return graph_; }
  // False for kNoNode.
  bool is(NodeId id, std::initializer_list<std::string_view> ops) const;
  NodeId producer(ValueId value) const { return producers_[value]; }
  // The nodes that read its data, once for each reading, and kNoNode if it is a model output.
  const std::vector<NodeId>& readers(ValueId value) const { return readers_[value]; }
  // As Dataflow::sole_user, before any fusion.
  NodeId sole_reader(ValueId value) const {
    return readers_[value].size() == 1 ? readers_[value][0] : kNoNode;
  }
  // The sole reader of its first output.
  NodeId follower(NodeId id) const { return sole_reader(graph_.nodes[id].outputs[0]); }
  // A constant that no run can override.
  bool is_weight(ValueId value) const { return graph_.values[value].constant && !is_input_[value]; }

  void join(NodeId one, NodeId other);
  const std::vector<NodeId>& partners(NodeId id) const { return partners_[id]; }

 private:
  const Graph& graph_;
  Table<ValueId, NodeId> producers_;
  Table<ValueId, std::vector<NodeId>> readers_;
  Table<ValueId, bool> is_input_;
  Table<NodeId, std::vector<NodeId>> partners_;
};

// Shape and Size do not.
bool reads_data(const Node& node);

}  // namespace cuelight
