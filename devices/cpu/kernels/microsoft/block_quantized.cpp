#include "cuelight/runtime/ops/microsoft/block_quantized.h"

#include "cuelight/devices/cpu/kernels/families.h"
#include "cuelight/devices/cpu/kernels/matrix/narrow_weights.h"
#include "cuelight/devices/cpu/kernels/microsoft/block_gather.h"
#include "cuelight/devices/cpu/kernels/microsoft/experts.h"

namespace cuelight::cpu {
namespace {

// Without their addresses.
BlockWeights block_weights_of(const Binding& binding, const BlockProduct& product) {
  BlockWeights weights{&weight_format(product.encoding), product.depth, product.columns, product.block,
                       product.pads_columns ? round_up(product.depth, product.block) : product.depth};
  if (binding.has_input(BlockProductInput::kZeros)) {
    const bool is_packed = binding.input(BlockProductInput::kZeros).dtype == DType::kUint8;
    weights.zero_points = is_packed ? ZeroPoints::kPacked : ZeroPoints::kFloat;
  }
  return weights;
}

// address_of(input) is only asked for the inputs that the weights have.
template <class AddressOf>
BlockWeights with_weight_addresses(BlockWeights weights, AddressOf address_of) {
  weights.codes = reinterpret_cast<const uint8_t*>(address_of(BlockProductInput::kCodes));
  weights.scales = reinterpret_cast<const float*>(address_of(BlockProductInput::kScales));
  if (weights.zero_points != ZeroPoints::kDefault) weights.zeros = address_of(BlockProductInput::kZeros);
  return weights;
}

// Some quantisers write a g_idx that only spells out the usual blocks.
bool reorders_blocks(const Binding& binding, const BlockProduct& product) {
  if (!binding.has_input(BlockProductInput::kGroups)) return false;
  const Tensor* groups = binding.constant(BlockProductInput::kGroups);
  if (!groups) return true;
  const std::span<const int32_t> blocks = groups->values<int32_t>();
  for (int64_t k = 0; k < product.depth; ++k) {
    if (blocks[k] != k / product.block) return true;
  }
  return false;
}

bool has_constant_blocks(const Binding& binding) {
  using Input = BlockProductInput;
  return binding.constant(Input::kCodes) && binding.constant(Input::kScales) &&
         (!binding.has_input(Input::kZeros) || binding.constant(Input::kZeros));
}

bool rounds_to_int8(const Binding& binding, const BlockProduct& product, const BlockWeights& weights) {
  return product.allows_int8 && !binding.has_input(BlockProductInput::kGroups) &&
         weights.zero_points != ZeroPoints::kFloat && product.block >= weights.format->least_int8_block &&
         product.block <= weights.format->most_int8_block;
}

// Gives a slice the epilogue of the whole product.
auto block_epilogue_of(const Binding& binding) {
  using Input = BlockProductInput;
  return [has_bias = binding.has_input(Input::kBias), has_residual = binding.has_input(Input::kResidual),
          columns = binding.output(0).shape.back(),
          activation = binding.form<NodeForm>().activation](const Slice& slice) {
    return Epilogue{has_bias ? slice.in<float>(Input::kBias) : nullptr,
                    {has_residual ? slice.in<float>(Input::kResidual) : nullptr, columns},
                    activation};
  };
}

Result<Kernel> packed_block_kernel(const Binding& binding, const BlockProduct& product,
                                   const BlockWeights& weights, int64_t rows) {
  using Input = BlockProductInput;
  // Scales that came from 16-bit weights take a tenth off what a token reads.
  CUELIGHT_ASSIGN(const auto scale_format,
                  half_format_of(binding, binding.constant(Input::kScales)->values<float>()));
  const BlockPanels panels = *block_panels(weights, scale_format ? *scale_format : nullptr);
  const BlockMultiplier multiplier = rounds_to_int8(binding, product, weights)
                                         ? int8_block_multiplier(panels, rows)
                                         : float_block_multiplier(panels, rows);
  const std::string recipe =
      fmt::format("{} panels {} of {}x{} in {} by {}", weights.format->name, panel_columns(), weights.depth,
                  weights.columns, weights.block, weights.stride);
  const auto fill = [&](std::byte* to) {
    const auto address_of = [&](size_t input) { return binding.constant(input)->data(); };
    pack_blocks(with_weight_addresses(weights, address_of), panels, to);
  };
  CUELIGHT_ASSIGN(const PackedWeights packed,
                  binding.pack(recipe, {Input::kCodes, Input::kScales, Input::kZeros}, panels.bytes(), fill));
  const auto epilogue_of = block_epilogue_of(binding);
  const auto run = [=, kept = scale_format](const Slice& slice) {
    multiplier.multiply({slice.in<float>(Input::kA), panels.depth}, panels, packed.get(),
                        {slice.out<float>(0), panels.columns}, multiplier.blocking.block(slice.index),
                        epilogue_of(slice), slice.scratch);
  };
  return Kernel{multiplier.blocking.count(), multiplier.scratch_bytes, run};
}

bool check_block_groups(const Slice& slice, const BlockWeights& weights) {
  const int64_t blocks = ceil_div(weights.depth, weights.block);
  for (int64_t k = 0; k < weights.depth; ++k) {
    if (weights.groups[k] >= 0 && weights.groups[k] < blocks) continue;
    slice.fail(
        fmt::format("g_idx has {} at position {}, but there are {} blocks", weights.groups[k], k, blocks));
    return false;
  }
  return true;
}

// It reads the weights as the file has them.
Kernel plain_block_kernel(const Binding& binding, const BlockProduct& product, const BlockWeights& shape,
                          int64_t rows) {
  using Input = BlockProductInput;
  const int64_t columns = binding.output(0).shape.back();
  // An empty B stands for zeros.
  const int64_t depth = binding.input(Input::kCodes).size() == 0 ? 0 : binding.input(Input::kA).shape.back();
  // Widening is slow here, so each weight is widened by one slice only.
  const Blocking blocking{rows, columns, rows, block_product(rows, depth, columns).block_columns};
  const bool has_groups = depth > 0 && binding.has_input(Input::kGroups);
  const auto epilogue_of = block_epilogue_of(binding);
  const auto run = [=](const Slice& slice) {
    BlockWeights weights =
        with_weight_addresses(shape, [&](size_t input) { return slice.in<std::byte>(input); });
    if (has_groups) {
      weights.groups = slice.in<int32_t>(Input::kGroups);
      if (!check_block_groups(slice, weights)) return;
    }
    const Blocking::Block block = blocking.block(slice.index);
    multiply_plain_blocks({slice.in<float>(Input::kA), depth}, weights, product.is_transposed, block.column,
                          {slice.out<float>(0) + block.column, columns}, {rows, depth, block.columns},
                          epilogue_of(slice).from(0, block.column), reinterpret_cast<float*>(slice.scratch));
  };
  return {blocking.count(), plain_block_floats() * sizeof(float), run};
}

Result<Kernel> make_block_product(const Binding& binding) {
  CUELIGHT_ASSIGN(BlockProduct product, block_product_of(binding));
  if (product.is_transposed) product.columns = binding.output(0).shape.back();  // A shard has fewer than N.
  const BlockWeights weights = block_weights_of(binding, product);
  const int64_t rows = binding.output(0).size() / binding.output(0).shape.back();
  if (!block_panels(weights, nullptr) || !product.is_transposed || product.depth == 0 ||
      binding.input(BlockProductInput::kCodes).size() == 0 || !has_constant_blocks(binding) ||
      reorders_blocks(binding, product)) {
    return plain_block_kernel(binding, product, weights, rows);
  }
  return packed_block_kernel(binding, product, weights, rows);
}

}  // namespace

void add_block_quantized_kernels(Kernels& kernels) {
  kernels["com.microsoft.MatMulNBits"] = make_block_product;
  kernels["com.microsoft.MatMulBnb4"] = make_block_product;
  kernels["com.microsoft.GatherBlockQuantized"] = make_block_gather;
  add_expert_kernels(kernels);
}

}  // namespace cuelight::cpu
