#include "cuelight/devices/cuda/steps/step_builder.h"

#include "cuelight/runtime/ops/common/checks.h"

namespace cuelight::cuda {
namespace {

const StepFunctions& all_step_functions() {
  static const StepFunctions kSteps = [] {
    StepFunctions steps;
    add_attention_steps(steps);
    add_convolution_steps(steps);
    add_elementwise_steps(steps);
    add_movement_steps(steps);
    add_product_steps(steps);
    add_row_steps(steps);
    return steps;
  }();
  return kSteps;
}

// Lists of axes and the like may be empty, and so may the parts that Concat joins, and Attention's past.
bool reads_empty_data(const cpu::Binding& binding) {
  if (binding.kernel_name() == "Concat" || binding.kernel_name() == "Attention") return false;
  const OpRule* rule = find_rule(binding.kernel_name());
  for (size_t input = 0; input < binding.input_count(); ++input) {
    const bool is_list = rule && std::ranges::count(rule->shape_inputs, input) > 0;
    if (binding.has_input(input) && binding.input(input).size() == 0 && !is_list) return true;
  }
  return false;
}

}  // namespace

Shape StepBuilder::stored(const Shape& shape) const {
  return storage_shape(shape, binding.layout(), binding.output(0).rank());
}

View StepBuilder::broadcast(size_t input) const {
  const TensorType& type = binding.input(input);
  return {in(input), type.dtype, broadcast_strides(stored(type.shape), stored(binding.output(0).shape))};
}

Place StepBuilder::scratch(size_t bytes) {
  const size_t start = std::exchange(work_.scratch_bytes, work_.scratch_bytes + gpu_aligned(bytes));
  return {Place::Kind::kScratch, 0, start};
}

Place StepBuilder::workspace(size_t bytes) {
  if (bytes > workspace_bytes_) workspace_ = scratch(workspace_bytes_ = bytes);
  return workspace_;
}

View StepBuilder::dense_scratch(const Shape& shape, DType dtype) {
  return {scratch(element_count(shape) * size_of(dtype)), dtype, strides_of(shape)};
}

Result<Place> StepBuilder::pack(std::string_view recipe, std::initializer_list<size_t> inputs, size_t bytes,
                                const std::function<void(std::byte*)>& fill) {
  CUELIGHT_ASSIGN(cpu::PackedWeights packed, binding.pack(recipe, inputs, bytes, fill));
  return Place{Place::Kind::kFixed, 0,
               reinterpret_cast<uintptr_t>(work_.weights.emplace_back(std::move(packed)).get())};
}

Result<Place> StepBuilder::constant(uint64_t bits) {
  return pack(fmt::format("element {:x}", bits), {}, sizeof bits,
              [&](std::byte* to) { std::memcpy(to, &bits, sizeof bits); });
}

void StepBuilder::launch(const Kernel& kernel, const Places& places) {
  work_.items.push_back({kernel, places});
}

Status StepBuilder::map(Formula formula, const Shape& shape, Place to, DType dtype,
                        const std::vector<View>& inputs) {
  Places places{to};
  std::array<Shape, 3> strides;
  strides.fill(Shape(shape.size()));
  formula.types[0] = dtype;
  for (size_t input = 0; input < inputs.size(); ++input) {
    places[input + 1] = inputs[input].place;
    formula.types[input + 1] = inputs[input].dtype;
    strides[input] = inputs[input].strides;
  }
  for (const DType type : std::span(formula.types).first(inputs.size() + 1)) {
    if (!is_computable(type)) return unsupported("it computes in {}", name_of(type));
  }
  CUELIGHT_ASSIGN(const Walk<3> walk, walk_of<3>(shape, strides));
  launch(Map{formula, walk}, places);
  return {};
}

Status StepBuilder::move(const Shape& shape, const View& to, const View& from) {
  if (element_count(shape) == 0) return {};
  CUELIGHT_ASSIGN(const Walk<2> walk, walk_of<2>(shape, {to.strides, from.strides}));
  launch(Move{static_cast<int>(size_of(to.dtype)), walk}, {to.place, from.place});
  return {};
}

Status expect_floats(const cpu::Binding& binding) {
  const DType dtype = binding.input(0).dtype;
  if (dtype != DType::kFloat32 && dtype != DType::kFloat16)
    return unsupported("it computes in {}", name_of(dtype));
  for (size_t output = 0; output < binding.output_count(); ++output) {
    if (binding.has_output(output) && binding.output(output).dtype != dtype)
      return unsupported("its outputs differ in type");
  }
  return {};
}

Result<GpuWork> gpu_work_for(const cpu::Binding& binding, uint32_t step, Gpu& gpu) {
  if (!binding.writes_anything()) return {};
  const auto function = all_step_functions().find(binding.kernel_name());
  if (function == all_step_functions().end()) return unsupported("the GPU has no kernel for it");
  if (!binding.has_output(0) || reads_empty_data(binding))
    return unsupported("an operand is empty or left out");
  StepBuilder builder(binding, step, gpu);
  CUELIGHT_TRY(function->second(builder));
  return std::move(builder).finish();
}

}  // namespace cuelight::cuda
