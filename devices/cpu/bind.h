#pragma once

#include "cuelight/devices/cpu/kernel.h"
#include "cuelight/devices/device.h"

namespace cuelight::cpu {

class Cores;

// A run's base addresses: zero, for constants; the arena; each input; each output.
constexpr uint32_t kArenaBase = 1;
constexpr uint32_t kFirstInputBase = 2;

// Names, attributes and offsets are resolved, so that running it takes no lookup.
struct BoundStep {
  Kernel kernel;
  std::vector<Address> operands;  // Inputs, then outputs.
  size_t input_count = 0;
  int cores = 1;
  bool has_events = false;
  bool has_peers = false;
};

// kNoValue unless it is one of the graph's weights. A default that this schedule overrides is none.
ValueId weight_id(const Program& program, ValueId value);

// A step's Binding, and what that points to.
class StepBinding {
 public:
  StepBinding(const Program& program, const Step& step, WeightCache& weights);
  StepBinding(const StepBinding&) = delete;
  StepBinding& operator=(const StepBinding&) = delete;

  const Binding& binding() const { return *binding_; }
  bool is_weight(size_t input) const { return weight_ids_[input] != kNoValue; }

 private:
  std::vector<const Fact*> inputs_;
  std::vector<ValueId> weight_ids_;
  std::vector<Fact> relaid_;  // Constants whose data is in the other layout, and so of no use to the kernel.
  std::vector<const TensorType*> outputs_;
  std::optional<Binding> binding_;
};

Result<Kernel> kernel_for(const Program& program, const Step& step, WeightCache& weights);

Address address_of(const Schedule& schedule, SlotId slot);

Result<std::unique_ptr<BoundProgram>> bind_program(const Program& program, WeightCache& weights,
                                                   Cores& cores);

}  // namespace cuelight::cpu
