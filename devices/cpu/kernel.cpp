#include "cuelight/devices/cpu/kernel.h"

#include "cuelight/devices/cpu/compute_scope.h"
#include "cuelight/devices/cpu/first_fault.h"
#include "cuelight/devices/cpu/kernels/families.h"
#include "cuelight/devices/cpu/weight_cache.h"

namespace cuelight::cpu {
namespace {

const Kernels& all_kernels() {
  static const Kernels kKernels = [] {
    Kernels kernels;
    add_activation_kernels(kernels);
    add_arithmetic_kernels(kernels);
    add_convolution_kernels(kernels);
    add_deformed_kernels(kernels);
    add_elementwise_kernels(kernels);
    add_grid_kernels(kernels);
    add_image_kernels(kernels);
    add_indexing_kernels(kernels);
    add_integer_product_kernels(kernels);
    add_matrix_kernels(kernels);
    add_movement_kernels(kernels);
    add_norm_kernels(kernels);
    add_normalization_kernels(kernels);
    add_pooling_kernels(kernels);
    add_quantization_kernels(kernels);
    add_random_kernels(kernels);
    add_recurrent_kernels(kernels);
    add_reduction_kernels(kernels);
    add_region_kernels(kernels);
    add_resize_kernels(kernels);
    add_selection_kernels(kernels);
    add_shape_kernels(kernels);
    add_signal_kernels(kernels);
    add_transformer_kernels(kernels);
    add_transposed_kernels(kernels);
    return kernels;
  }();
  return kKernels;
}

Address absolute(const void* data) { return {.offset = reinterpret_cast<uintptr_t>(data)}; }

}  // namespace

void Slice::fail(std::string message) const { fault->report(index, std::move(message)); }

bool Binding::writes_anything() const {
  return std::ranges::any_of(operands_.outputs,
                             [](const TensorType* type) { return type && type->size() > 0; });
}

std::string_view Binding::kernel_name() const { return form_name(form_, node().op); }

Result<PackedWeights> Binding::pack(std::string_view recipe, std::initializer_list<size_t> inputs,
                                    size_t bytes, const std::function<void(std::byte*)>& fill) const {
  if (!cache_) return WeightCache::pack_unshared(bytes, fill);
  packed_inputs_.insert(packed_inputs_.end(), inputs);
  std::string key = fmt::format("{}/{}", recipe, bytes);
  for (const size_t input : inputs) {
    key += has_input(input) ? WeightCache::key_of(*constant(input), operands_.weight_ids[input]) : "/none";
  }
  return cache_->find_or_pack(key, bytes, [&](std::byte* packed) {
    fill(packed);
    for (const size_t input : inputs) {
      if (has_input(input)) cache_->let_go(*constant(input));
    }
  });
}

Result<Kernel> make_kernel(const Binding& binding) {
  const auto maker = all_kernels().find(binding.kernel_name());
  if (maker == all_kernels().end()) return unsupported("the CPU has no kernel for {}", binding.kernel_name());
  if (!binding.writes_anything()) return Kernel{.slices = 0};
  return maker->second(binding);
}

Result<std::vector<Tensor>> run_alone(const Binding& binding, std::span<const Tensor* const> inputs,
                                      const GoOn& go_on) try {
  const ComputeScope scope;
  const StopScope stop_scope(go_on);
  CUELIGHT_ASSIGN(const Kernel kernel, make_kernel(binding));
  std::vector<Address> addresses;
  addresses.reserve(inputs.size() + binding.output_count());
  for (const Tensor* input : inputs) addresses.push_back(absolute(input ? input->data() : nullptr));
  std::vector<Tensor> outputs(binding.output_count());
  for (size_t index = 0; index < outputs.size(); ++index) {
    if (binding.has_output(index)) {
      CUELIGHT_ASSIGN(outputs[index], Tensor::allocate(binding.output(index)));
    }
    addresses.push_back(absolute(outputs[index].data()));
  }
  Tensor scratch;
  if (kernel.scratch_bytes > 0) {
    CUELIGHT_ASSIGN(scratch, Tensor::allocate({DType::kUint8, {static_cast<int64_t>(kernel.scratch_bytes)}}));
  }

  const uintptr_t base = 0;
  FirstFault fault;
  Slice slice{0, scratch.mutable_data(), &base, addresses.data(), addresses.data() + inputs.size(), &fault};
  for (; slice.index < kernel.slices && !fault.happened(); ++slice.index) {
    if (slice.index > 0) stop_point();
    kernel.run(slice);
  }
  if (fault.happened()) return invalid("{}", fault.message());
  return outputs;
} catch (const Stopped& stopped) {
  return Failure(stopped.error);
}

}  // namespace cuelight::cpu
