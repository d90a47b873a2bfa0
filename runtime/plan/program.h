#pragma once

#include <memory>
#include <vector>

#include "cuelight/runtime/graph/graph.h"
#include "cuelight/runtime/ops/forms.h"
#include "cuelight/runtime/ops/rule.h"
#include "cuelight/runtime/tensor/layout.h"

namespace cuelight {

enum class BufferId : uint32_t {};
enum class SlotId : uint32_t {};
enum class StepId : uint32_t {};

constexpr SlotId kNoSlot = kNone<SlotId>;
constexpr StepId kNoStep = kNone<StepId>;

// Bytes that one step writes, or none does.
struct Buffer {
  enum class Home : uint8_t { kArena, kInput, kOutput, kConstant };
  Home home = Home::kArena;
  uint32_t port = 0;  // Which of the model's inputs or outputs.
  size_t bytes = 0;
  ValueId value = kNoValue;  // The first tensor to lie in it.
  StepId writer = kNoStep;
};

// A tensor as it lies in memory. A reshaped tensor shares a buffer; one needed in both layouts has two slots.
struct Slot {
  ValueId value = kNoValue;
  Layout layout = Layout::kPlain;
  BufferId buffer{};
  // For a retyped value, the 16-bit float tensor that it holds in another element type. For a weight that an
  // expansion reshaped, that weight.
  ValueId original = kNoValue;

  ValueId tensor() const { return original == kNoValue ? value : original; }
};

struct Step {
  Form form;
  NodeId main = kNoNode;      // Whose attributes the kernel reads. None for a step that only moves data.
  std::vector<NodeId> nodes;  // All that it covers, in the graph's order.
  std::vector<SlotId> inputs;
  std::vector<SlotId> outputs;
  Layout layout = Layout::kPlain;
  double nanoseconds = 0;  // An estimate, for one core.

  // For a step of an expansion, whose attributes the kernel reads in place of those of `main`.
  std::shared_ptr<const Node> inner;
  // Such a step counts as reading its node's inputs, and the last one its outputs too, so that observers find
  // them.
  std::vector<SlotId> node_inputs;
  std::vector<SlotId> node_outputs;
};

enum class DeviceKind : uint8_t { kCpu, kGpu };

// What a model computes for one set of shapes. It follows from those, the graph and the kind of device.
struct Program {
  std::shared_ptr<const Graph> graph;
  Table<ValueId, Fact> facts;  // The graph's values, then the constants that fusion derived.
  Table<BufferId, Buffer> buffers;
  Table<SlotId, Slot> slots;
  Table<StepId, Step> steps;  // In an order that one stream could run them in.
  std::vector<SlotId> outputs;
  DeviceKind device = DeviceKind::kCpu;

  const TensorType& type_of(SlotId slot) const { return facts[slots[slot].value].type; }
  BufferId buffer_of(SlotId slot) const { return slots[slot].buffer; }
  // What its kernel reads attributes from.
  const Node& node_of(const Step& step) const;
  std::string_view kernel_name(StepId step) const;
  // Empty for a derived constant.
  std::string_view tensor_name(SlotId slot) const;
  // Names a step to a user by its main node, or by the tensor that it moves.
  std::string describe(StepId step) const;
  // The steps whose outputs it reads, each once, latest first.
  std::vector<StepId> predecessors(StepId step) const;
  // Calls visit(buffer) for each operand that is present.
  template <class Visit>
  void for_each_buffer(const std::vector<SlotId>& operands, Visit visit) const {
    for (const SlotId slot : operands) {
      if (slot != kNoSlot) visit(buffer_of(slot));
    }
  }
  // Likewise for all that must be intact while the step runs, but for its own outputs.
  template <class Visit>
  void for_each_read(StepId step, Visit visit) const {
    for_each_buffer(steps[step].inputs, visit);
    for_each_buffer(steps[step].node_inputs, visit);
    for_each_buffer(steps[step].node_outputs, [&](BufferId buffer) {
      if (buffers[buffer].writer != step) visit(buffer);
    });
  }
};

}  // namespace cuelight
