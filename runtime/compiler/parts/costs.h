#pragma once

#include <unordered_map>

#include "cuelight/runtime/compiler/signature.h"
#include "cuelight/runtime/compiler/target.h"
#include "cuelight/runtime/plan/plan.h"

namespace cuelight {

// Estimates for one run of a whole model.
struct Costs {
  Table<NodeId, double> nanoseconds;  // On one core. A fused step's are its main node's.
  Table<NodeId, size_t> arena_bytes;  // In use while it runs.
  Table<ValueId, size_t> bytes;       // Of each tensor.
  bool has_sizes = true;              // If not, they go by the weights and the number of nodes.
};

Result<Costs> costs_at(const Plan& plan, const Signature& signature, const Target& target);
// At the model's fixed sizes, and for the rest the first of `sizes` that works.
Costs assumed_costs(const Plan& plan, const Target& target, std::span<const int64_t> sizes = kLikelySizes);

// 0 unless it is a constant.
size_t resident_bytes(const Value& value);
// What the nodes of each body read, with the bodies inside it. For kMainGraph, that is the whole model.
std::unordered_map<BodyId, size_t> weight_bytes_in_bodies(const Graph& graph);
// For each constant, the first whose resident bytes are the same ones. Any other value stands for itself.
Table<ValueId, ValueId> first_holders(const Graph& graph);

}  // namespace cuelight
