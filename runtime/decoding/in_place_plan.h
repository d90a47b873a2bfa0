#pragma once

#include "cuelight/runtime/compiler/signature.h"

// A second graph for a language model. It takes the lengths as data and adds to the caches in place, so one
// schedule serves many lengths. What depends on the lengths in any other way is computed before each run.

namespace cuelight {

struct InPlacePlan {
  // Its inputs are the model's `input_ports`, the pasts, the values that are computed before the run,
  // seqlens_k, and CacheSpans::kLengths. A past's type gives only a bound on the rows that a run reads.
  Plan plan;
  std::vector<uint32_t> input_ports, output_ports;
  std::vector<StatePorts> caches;
};

// `graph` is the model's, with the same ids for its values, and some nodes replaced or removed. `given` are
// the inputs that follow the pasts. Empty if it needs a removed node, or reads a past in two places.
std::optional<InPlacePlan> make_in_place_plan(const Plan& whole, Graph graph, std::vector<StatePorts> caches,
                                              std::span<const ValueId> given);

// What is computed before one run.
struct RunLengths {
  Tensor last_keys;  // seqlens_k, as int32.
  int64_t total = 0;
  std::vector<Tensor> values;

  // The bound that the run's schedule has.
  int64_t bucket() const;
};

// Empty unless exactly one has the value.
std::optional<uint32_t> only_port_of(const std::vector<GraphPort>& ports, ValueId value);

}  // namespace cuelight
