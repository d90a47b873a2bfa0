#pragma once

#include <unordered_map>

#include "cuelight/runtime/ops/rule.h"

namespace cuelight {

using BodyOwners = std::unordered_map<BodyId, NodeId>;
BodyOwners owners_of_bodies(const Graph& graph);
// The body that each value is defined in. For constants, which all may read, that is the main graph.
Table<ValueId, BodyId> homes_of_values(const Graph& graph);

// The node has its rule's bodies, and their inputs and outputs agree in number with its own.
Status check_bodies_of(const Node& node, const OpRule& rule);
// Bodies form a tree of bounded depth, and no value is read outside its own. All nodes have passed their
// checks.
Status check_nesting(const Graph& graph);

// An attribute that import gives a Loop whose body declares its condition as a scalar, or as a list of one.
// The body gets it in that shape.
constexpr std::string_view kConditionRank = "cuelight.condition_rank";

// An attribute of an If that is cut: this one has some nodes of each branch, and a later part has the If
// itself. Its outputs are those nodes' tensors, just as they are. No subscriber is told of it.
constexpr std::string_view kIsPiece = "cuelight.is_piece";

// Scan of opset 8 has the lengths of a batch before its other inputs.
inline bool is_batched_scan(const Node& node) { return node.op == "Scan" && node.opset < 9; }

}  // namespace cuelight
