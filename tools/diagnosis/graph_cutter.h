#pragma once

#include "diagnosis/inspection.h"

namespace cuelight::diagnosis {

// Some of the main graph's nodes, in its order. A node brings its bodies along.
using NodeSet = std::vector<NodeId>;

// A piece of a model, with a run of it.
struct TestCase {
  Graph graph;
  Inputs inputs;
  std::vector<NamedTensor> expected;  // Beside the graph's outputs, or empty if any is unknown.
};
// In ONNX's test layout. The folder exists.
Status write_case(const TestCase& test, const std::filesystem::path& folder);

// Cuts pieces out of a graph, where a run has shown what passes over the cuts.
class GraphCutter {
 public:
  explicit GraphCutter(Graph graph);

  const Graph& graph() const { return graph_; }
  NodeSet all_nodes() const;
  // That has this one in a body, or is it.
  NodeId outermost(NodeId node) const { return outermost_[node]; }

  // With those that make what they read, unless that is known.
  NodeSet closed(const NodeSet& nodes, const TensorsByName& known) const;
  // The nodes are closed. With `needs_answers`, only known tensors become outputs.
  TestCase cut(const NodeSet& nodes, const TensorsByName& known, bool needs_answers) const;

 private:
  Graph graph_;
  Table<NodeId, NodeId> outermost_;
  Table<ValueId, NodeId> makers_;              // Outermost nodes.
  Table<NodeId, std::vector<ValueId>> reads_;  // What an outermost node and its bodies take from outside.
  Table<ValueId, std::vector<NodeId>> readers_;
};

}  // namespace cuelight::diagnosis
