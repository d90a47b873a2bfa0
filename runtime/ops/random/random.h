#pragma once

#include "cuelight/runtime/ops/rule.h"

namespace cuelight {

// The input that add_random_keys() gives a model. Each run that leaves it out gets a new value, which is
// then recorded and sent to workers like any input.
constexpr std::string_view kSeedInput = "random_seed";

// Gives each random node, after its own inputs, the int64 scalars that its numbers follow from: the run's
// seed, or its own if it has one; its place in the model; and the iteration of each loop around it.
Status add_random_keys(Graph& graph);

// The place of that input among the graph's, if it has one.
std::optional<size_t> find_seed_input(const Graph& graph);

// The data, the ratio and training_mode. Only a Dropout that may be in training mode has keys after them.
constexpr size_t kDropoutInputs = 3;
// The share of its input that a Dropout drops: 0 outside training mode.
Result<double> dropout_ratio(const NodeFacts& node);

}  // namespace cuelight
