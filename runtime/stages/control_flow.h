#pragma once

#include "cuelight/runtime/stages/body_types.h"
#include "cuelight/runtime/stages/stage_value.h"

namespace cuelight {

// What a node with bodies needs done for it.
struct BodyCallbacks {
  // Gives a body its inputs and returns its outputs. The first input of a body that repeats is left out: that
  // is `iteration`.
  std::function<Result<StageValues>(const Body& body, std::optional<int64_t> iteration, StageValues inputs)>
      run;
  // What can be told without running it of the outputs of the node's one body, in its first iteration.
  std::function<MaybeFacts()> infer;
  StopCheck stop_check;
};

// An If, Loop, Scan or SequenceMap, from its own inputs. An omitted one is nothing.
Result<StageValues> run_control_flow(const Node& node, StageValues inputs, const BodyCallbacks& calls);

}  // namespace cuelight
