#include "cuelight/devices/cpu/kernel.h"

#include <fmt/format.h>

#include "cuelight/devices/cpu/compute_scope.h"
#include "cuelight/devices/cpu/custom_kernel.h"
#include "cuelight/devices/cpu/first_fault.h"
#include "cuelight/devices/cpu/kernels/families.h"
#include "cuelight/devices/cpu/weight_cache.h"

namespace cuelight::cpu {
namespace {

const Kernels& all_kernels() {
  static const Kernels kKernels = [] {
    Kernels kernels;
    for (AddKernels* add : kKernelFiles) add(kernels);
    return kernels;
  }();
  return kKernels;
}

Address absolute(const void* data) { return {.offset = reinterpret_cast<uintptr_t>(data)}; }

}  // namespace

void Slice::fail(std::string message) const { fault->report(index, std::move(message)); }

Kernel side_by_side(Kernel one, Kernel other) {
  if (one.slices == 0) return other;
  if (other.slices == 0) return one;
  // The two kinds take turns, so that each core's range of slices has its share of both.
  const int64_t pairs = std::min(one.slices, other.slices);
  if (one.slices < other.slices) std::swap(one, other);
  return {one.slices + other.slices, std::max(one.scratch_bytes, other.scratch_bytes),
          [pairs, longer = std::move(one.run), shorter = std::move(other.run)](const Slice& slice) {
            const bool is_paired = slice.index < 2 * pairs;
            Slice own = slice;
            own.index = is_paired ? slice.index / 2 : slice.index - pairs;
            (is_paired && slice.index % 2 == 1 ? shorter : longer)(own);
          }};
}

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
      if (has_input(input)) cache_->release_plain(*constant(input));
    }
  });
}

Result<std::shared_ptr<const void>> Binding::share(std::string_view recipe, const MakeShared& make) const {
  // A schedule keeps its nodes, so no other takes this address while a kernel holds the result.
  const std::string key = fmt::format("{}@{}", recipe, fmt::ptr(&node()));
  if (std::shared_ptr<const void> found = cache_ ? cache_->find(key) : nullptr) return found;
  CUELIGHT_ASSIGN(std::shared_ptr<const void> made, make(key));
  if (cache_) cache_->remember(key, made);
  return made;
}

Result<Kernel> make_kernel(const Binding& binding) {
  if (binding.node().custom_rule && binding.kernel_name() == binding.node().op)
    return make_custom_kernel(binding);
  const auto maker = all_kernels().find(binding.kernel_name());
  if (maker == all_kernels().end()) return unsupported("the CPU has no kernel for {}", binding.kernel_name());
  if (!binding.writes_anything()) return Kernel{.slices = 0};
  return maker->second(binding);
}

Result<std::vector<Tensor>> run_alone(const Binding& binding, std::span<const Tensor* const> inputs,
                                      const StopCheck& stop_check) try {
  const ComputeScope scope;
  const StopScope stop_scope(stop_check);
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
