#pragma once

#include <algorithm>
#include <functional>
#include <initializer_list>
#include <memory>
#include <string_view>
#include <unordered_map>

#include "cuelight/devices/cpu/stop.h"
#include "cuelight/runtime/ops/forms.h"
#include "cuelight/runtime/ops/rule.h"
#include "cuelight/runtime/support/round_up.h"
#include "cuelight/runtime/tensor/layout.h"

namespace cuelight::cpu {

class FirstFault;
class WeightCache;

// Where an operand is: an offset from one of the run's base addresses.
struct Address {
  uint32_t base = 0;
  uintptr_t offset = 0;
};

// One piece of a step's work, as a kernel sees it.
struct Slice {
  int64_t index;
  std::byte* scratch;  // Kernel::scratch_bytes of this core's own, aligned and uninitialised.
  const uintptr_t* bases;
  const Address* inputs;
  const Address* outputs;
  FirstFault* fault;

  // Operands are aligned to their element type only, and may not be read past their end. Outputs overlap
  // nothing, but see updates_first_input(). An omitted operand is null; one past the Binding's count may not
  // be asked for.
  template <class T>
  const T* in(size_t operand) const {
    return reinterpret_cast<const T*>(bases[inputs[operand].base] + inputs[operand].offset);
  }
  template <class T>
  T* out(size_t operand) const {
    return reinterpret_cast<T*>(bases[outputs[operand].base] + outputs[operand].offset);
  }
  // Fails the run for what the data holds, such as an index out of range. The device names the node.
  void fail(std::string message) const;
};

// A step, ready to run. Cores claim its slices in any order and at the same time, also for different runs,
// so `run` changes nothing but the slice's part of the outputs. It takes no lock and does not allocate.
// The slices depend on shapes alone, which is why the bits do not depend on the number of cores. A deadline
// is noticed between slices and at a stop_point(), so one that may take more than some milliseconds has
// those. Each cached schedule keeps its kernels, so a table that grows with the shapes belongs in the
// scratch.
struct Kernel {
  int64_t slices = 1;
  size_t scratch_bytes = 0;
  std::function<void(const Slice&)> run;

  Kernel with_scratch(size_t bytes) && { return {slices, bytes, std::move(run)}; }
};

// Below about this many elements of simple work, sharing a step costs more than it saves.
constexpr int64_t kElementsPerSlice = 16384;
constexpr int64_t kBytesPerSlice = kElementsPerSlice * sizeof(float);

// A kernel that cuts [0, count) into runs of `grain` and calls body(slice, begin, end) for each.
template <class Body>
Kernel over_range(int64_t count, int64_t grain, Body body) {
  grain = std::max<int64_t>(grain, 1);
  return {.slices = ceil_div(count, grain), .run = [=](const Slice& slice) {
            body(slice, slice.index * grain, std::min(count, (slice.index + 1) * grain));
          }};
}

// Likewise, calls body(slice, index) for each index.
template <class Body>
Kernel over_indices(int64_t count, int64_t grain, Body body) {
  return over_range(count, grain, [body = std::move(body)](const Slice& slice, int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) body(slice, index);
  });
}

// The slices of both, which do not depend on each other.
Kernel side_by_side(Kernel one, Kernel other);

using PackedWeights = std::shared_ptr<const std::byte>;

// What a kernel is made from. The rule has passed the node, and at least one output is not empty. For a
// fused step the inputs are those of its form. Nothing in here outlives the call, except the data of
// constants, which a kernel reads through Slice::in like any other input.
class Binding : public NodeFacts {
 public:
  struct Operands {
    std::span<const Fact* const> inputs;
    std::span<const TensorType* const> outputs;
    std::span<const ValueId> weight_ids;  // For each input that is one of the model's weights; else kNoValue.
  };

  // Without a cache, nothing packed is shared.
  Binding(const Node& node, const Operands& operands, const Form& form, Layout layout, WeightCache* cache)
      : NodeFacts(node, operands.inputs), operands_(operands), form_(form), layout_(layout), cache_(cache) {}

  size_t output_count() const { return operands_.outputs.size(); }
  bool has_output(size_t index) const { return index < output_count() && operands_.outputs[index]; }
  const TensorType& output(size_t index) const { return *operands_.outputs[index]; }
  bool writes_anything() const;
  Layout layout() const { return layout_; }
  template <class T>
  const T& form() const {
    return std::get<T>(form_);
  }
  // The operator, or the form's name.
  std::string_view kernel_name() const;

  // `bytes` of aligned memory, zeroed and then filled from the constant `inputs`, of which absent ones are
  // passed over. All schedules of a model share one copy for equal inputs and an equal `recipe`, so the
  // recipe must spell out everything else that `fill` depends on. Only a run may read it, as a binder that
  // measures has no memory to fill.
  Result<PackedWeights> pack(std::string_view recipe, std::initializer_list<size_t> inputs, size_t bytes,
                             const std::function<void(std::byte*)>& fill) const;
  // What `make` builds from the node's attributes, once for all schedules of this node. The recipe tells
  // apart whatever else it depends on, and its type. Its large tables belong in a pack() whose recipe is
  // `key`.
  using MakeShared = std::function<Result<std::shared_ptr<const void>>(const std::string& key)>;
  Result<std::shared_ptr<const void>> share(std::string_view recipe, const MakeShared& make) const;
  bool has_packed(size_t input) const { return std::ranges::count(packed_inputs_, input) > 0; }

 private:
  Operands operands_;
  const Form& form_;
  Layout layout_;
  WeightCache* cache_;
  mutable std::vector<size_t> packed_inputs_;
};

using KernelMaker = Result<Kernel> (*)(const Binding&);
// By operator, or by a form's kName.
using Kernels = std::unordered_map<std::string_view, KernelMaker>;

Result<Kernel> make_kernel(const Binding& binding);

// Makes a step's kernel and runs it on this thread. `inputs` has the data of each input that is present.
// The results are in the binding's layout, with an empty tensor for an omitted output. It asks `stop_check`,
// if there is one, between slices and at their stop points, and fails as that does.
Result<std::vector<Tensor>> run_alone(const Binding& binding, std::span<const Tensor* const> inputs,
                                      const StopCheck& stop_check = {});

}  // namespace cuelight::cpu
