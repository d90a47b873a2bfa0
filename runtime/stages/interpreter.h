#pragma once

#include "cuelight/runtime/compiler/signature.h"
#include "cuelight/runtime/compiler/typing.h"
#include "cuelight/runtime/stages/stage_value.h"
#include "cuelight/runtime/stages/staging.h"

namespace cuelight {

// Of each loop that a run is in, the outermost first.
using Iteration = std::span<const int64_t>;

// The outputs of a stage or a model. Beside them, whether a schedule had their data ahead of the run.
struct Results {
  std::vector<Tensor> tensors;
  std::vector<bool> known;
};

// What a run that has stages needs done for it.
class StageCallbacks {
 public:
  // `known` is beside the inputs, or empty.
  virtual Result<Results> compute(uint32_t stage, Feeds inputs, std::vector<bool> known,
                                  Iteration iteration) = 0;
  // As StopCheck.
  virtual Status stop_check() = 0;
  // For a node between stages. It has its own inputs, of which an omitted one is nothing.
  virtual void node_ran(NodeId node, Iteration iteration, const StageValues& inputs,
                        const Result<StageValues>& outputs) = 0;

 protected:
  ~StageCallbacks() = default;
};

// Takes one run through a model's stages, and the nodes between them. Its results share no bytes with the
// inputs, the weights or each other.
Result<Results> interpret_stages(const Staging& staging, const Feeds& inputs, const std::vector<bool>& known,
                                 Rounding rounding, const Evaluate& evaluate, StageCallbacks& callbacks);

}  // namespace cuelight
