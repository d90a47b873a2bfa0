#pragma once

#include <array>
#include <unordered_map>

#include "cuelight/devices/cpu/kernel.h"
#include "cuelight/devices/cuda/gpu.h"

namespace cuelight::cuda {

// Where an operand will be, once the schedule has its offsets.
struct Place {
  enum class Kind : uint8_t { kAbsent, kInput, kOutput, kScratch, kFindings, kFixed };

  Kind kind = Kind::kAbsent;
  size_t index = 0;      // Of the step's input or output.
  uintptr_t offset = 0;  // In bytes. For kFixed, the address.

  explicit operator bool() const { return kind != Kind::kAbsent; }
  Place operator+(int64_t bytes) const { return {kind, index, offset + bytes}; }
};
using Places = std::array<Place, kMostOperands>;

using Work = std::variant<Kernel, std::shared_ptr<const LibraryCall>>;

// A step as the GPU does it.
struct GpuWork {
  struct Item {
    Work work;
    Places places;
  };

  std::vector<Item> items;
  size_t scratch_bytes = 0;
  std::vector<cpu::PackedWeights> weights;  // On the GPU.
};

// A tensor, or a view of one: element strides for the axes of some shape that is given beside it.
struct View {
  Place place;
  DType dtype = DType::kFloat32;
  Shape strides;
};

// What a step's function works with. Any of these may end it with kUnsupported, and the CPU has the step
// then. No output is empty, nor is any input but those of Concat and Attention, Pad's and a reduction's lists
// and the like.
class StepBuilder {
 public:
  StepBuilder(const cpu::Binding& binding, uint32_t step, Gpu& gpu)
      : binding(binding), step(step), gpu_(gpu) {}

  Place in(size_t index) const {
    return binding.has_input(index) ? Place{Place::Kind::kInput, index} : Place();
  }
  Place out(size_t index) const {
    return binding.has_output(index) ? Place{Place::Kind::kOutput, index} : Place();
  }
  // As an operand of this shape lies in memory, in a step that takes either layout.
  Shape stored(const Shape& shape) const;
  // An input as it lies in memory, broadcast to the first output.
  View broadcast(size_t input) const;
  // Memory of this step's own.
  Place scratch(size_t bytes);
  View dense_scratch(const Shape& shape, DType dtype);
  // See Binding::pack(). `fill` writes host memory.
  Result<Place> pack(std::string_view recipe, std::initializer_list<size_t> inputs, size_t bytes,
                     const std::function<void(std::byte*)>& fill);
  // Of one element, given by its bytes.
  Result<Place> constant(uint64_t bits);

  void launch(const Kernel& kernel, const Places& places);
  template <class Call>
  Status call(const Call& call, Places places) {
    CUELIGHT_ASSIGN(std::shared_ptr<const LibraryCall> prepared, gpu_.prepare(call));
    if (prepared->workspace_bytes() > 0) places[kWorkspaceOperand] = workspace(prepared->workspace_bytes());
    work_.items.push_back({std::move(prepared), places});
    return {};
  }
  // `to` is dense. `formula` has all but its types.
  Status map(Formula formula, const Shape& shape, Place to, DType dtype, const std::vector<View>& inputs);
  Status move(const Shape& shape, const View& to, const View& from);

  GpuWork finish() && { return std::move(work_); }

  const cpu::Binding& binding;
  const uint32_t step;

 private:
  // A step's calls come one after another, so they share it.
  Place workspace(size_t bytes);

  Gpu& gpu_;
  GpuWork work_;
  Place workspace_;
  size_t workspace_bytes_ = 0;
};

// Drops axes of size 1, and merges those that stay neighbours in every tensor.
template <int kTensors>
Result<Walk<kTensors>> walk_of(const Shape& shape, const std::array<Shape, kTensors>& strides) {
  Walk<kTensors> walk;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    bool merges = walk.rank > 0;
    for (int tensor = 0; merges && tensor < kTensors; ++tensor)
      merges = walk.strides[walk.rank - 1].of[tensor] == shape[axis] * strides[tensor][axis];
    if (!merges && walk.rank == kMostAxes) return unsupported("it has more than {} axes", kMostAxes);
    if (!merges) walk.sizes[walk.rank++] = 1;
    walk.sizes[walk.rank - 1] *= shape[axis];
    for (int tensor = 0; tensor < kTensors; ++tensor)
      walk.strides[walk.rank - 1].of[tensor] = strides[tensor][axis];
  }
  return walk;
}

// Refuses a step unless its first input and all its outputs are float32, or all float16.
Status expect_floats(const cpu::Binding& binding);

using StepFunction = Status (*)(StepBuilder&);
// By operator, or by a form's kName.
using StepFunctions = std::unordered_map<std::string_view, StepFunction>;
void add_attention_steps(StepFunctions& steps);
void add_convolution_steps(StepFunctions& steps);
void add_elementwise_steps(StepFunctions& steps);
void add_movement_steps(StepFunctions& steps);
void add_product_steps(StepFunctions& steps);
void add_row_steps(StepFunctions& steps);

// kUnsupported if the GPU has no kernels for it.
Result<GpuWork> gpu_work_for(const cpu::Binding& binding, uint32_t step, Gpu& gpu);
}  // namespace cuelight::cuda
