#pragma once

#include "cuelight/runtime/compiler/signature.h"
#include "cuelight/runtime/compiler/typing.h"

namespace cuelight {

using Facts = Table<ValueId, Fact>;

// Those of the graph's constants, defaults included. The rest are blank. A share of a weight has the
// whole weight's type until insert_exchanges(), so that a shard is typed and fused as the whole model is.
Facts constant_facts(const Graph& graph);
// Null for an omitted value.
std::vector<const Fact*> facts_of(const std::vector<ValueId>& values, const Facts& facts);

// Fills in the facts of a node's outputs from those of its inputs. Their data is computed too if the inputs
// are constant and the outputs take at most `fold_bytes`. Errors name the node.
Status infer_node(const Graph& graph, const Node& node, Facts& facts, size_t fold_bytes, Rounding rounding,
                  const Evaluate& evaluate);

// The type of every value for these inputs, and the data of the small ones that follow from shapes.
Result<Facts> infer_graph(const Graph& graph, const Signature& signature, Rounding rounding,
                          const Evaluate& evaluate);

// The nodes that the outputs depend on, in order, given the values that need no computing.
std::vector<NodeId> needed_nodes(const Graph& graph, const std::function<bool(ValueId)>& is_known);

}  // namespace cuelight
