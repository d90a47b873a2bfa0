#pragma once

#include <map>

#include "cuelight/devices/device.h"
#include "cuelight/runtime/plan/clocks.h"

// From steps and slots to the model's own nodes and tensors, for any device.

namespace cuelight {

// When each node's tensors can be had. A node that the outputs do not need for these shapes is nowhere.
struct NodesByStep {
  explicit NodesByStep(const Program& program);

  std::vector<NodeId> before_steps;          // Those that follow from shapes, and views of inputs.
  Table<StepId, std::vector<NodeId>> after;  // Those that it covers, and then the views of their outputs.
  Table<ValueId, NodeId> producers;
};

// A slot of `value` that holds it when `step` has ended, whatever other streams do. Else kNoSlot.
class LiveSlots {
 public:
  explicit LiveSlots(const Schedule& schedule);
  SlotId find(ValueId value, StepId step) const;

 private:
  const Program& program_;
  Clocks clocks_;
  Table<BufferId, std::vector<StepId>> uses_;
  std::multimap<ValueId, SlotId> slots_;
};

// The tensors of the nodes that `nodes_by_step` lists at one moment. What a step did not write, because of
// fusion, is computed on the side from the same inputs, so that the run itself does nothing differently.
class Probe {
 public:
  // For a weight of which the program has only a share.
  using WholeWeight = std::function<Result<Tensor>(ValueId)>;

  // Before the steps, `step` is kNoStep and `memory` is null.
  Probe(const Program& program, const NodesByStep& nodes_by_step, const Feeds& inputs,
        const Evaluate& evaluate, WholeWeight whole_weight, StepId step, const StepMemory* memory)
      : program_(program),
        nodes_by_step_(nodes_by_step),
        inputs_(inputs),
        evaluate_(evaluate),
        whole_weight_(std::move(whole_weight)),
        step_(step),
        memory_(memory) {}

  // False only before the steps, for what one of them will write.
  bool reaches(ValueId value) const;
  // These have the tensor's own type, and stay valid after the run.
  Result<Tensor> tensor(ValueId value);
  Result<Tensor> read(SlotId slot) const;

 private:
  Result<Tensor> read_as_inferred(SlotId slot) const;
  // Without computing. Empty if it must be computed.
  Result<std::optional<Tensor>> fetch(ValueId value) const;
  Status compute(const Node& node);

  const Program& program_;
  const NodesByStep& nodes_by_step_;
  const Feeds& inputs_;
  const Evaluate& evaluate_;
  WholeWeight whole_weight_;
  StepId step_;
  const StepMemory* memory_;
  std::map<ValueId, Tensor> known_;  // Unrounded where the run has them so.
};

}  // namespace cuelight
