#pragma once

#include "cuelight/runtime/stages/body_types.h"
#include "cuelight/runtime/stages/datum.h"

namespace cuelight {

// Gives a body its inputs and returns its outputs. The first input of a body that repeats is left out: that
// is `iteration`.
using RunBody = std::function<Result<Data>(const Body& body, std::optional<int64_t> iteration, Data inputs)>;

// What can be told without running it of the outputs of the node's one body, in its first iteration.
using InferBody = std::function<MaybeFacts()>;

// An If, Loop, Scan or SequenceMap, from its own inputs. An omitted one is nothing.
Result<Data> run_control_flow(const Node& node, Data inputs, const RunBody& run_body,
                              const InferBody& infer_body, const GoOn& go_on);

}  // namespace cuelight
