#pragma once

#include "cuelight/devices/cpu/kernel.h"
#include "cuelight/devices/cpu/kernels/matrix/block_gemm.h"
#include "cuelight/devices/cpu/kernels/matrix/strided_matrix.h"

// The product of gemm.h, for a constant B that is packed in 16 bits.

namespace cuelight::cpu {

// The 16-bit format that holds all of a constant's floats exactly. Either pointer is null if there is none.
// While a kernel keeps the result, a new shape does not read the floats again.
Result<std::shared_ptr<const WeightFormat* const>> half_format_of(const Binding& binding,
                                                                  std::span<const float> weights);

struct ConstantFactor {
  Strided<const float> b;
  int64_t depth = 0, columns = 0;
  const float* column_scale = nullptr;
};

struct NarrowProduct {
  size_t scratch_bytes = 0;
  // `a`, `c` and `epilogue` are those of the block.
  std::function<void(Rows<const float> a, const Blocking::Block& block, Rows<float> c,
                     const Epilogue& epilogue, std::byte* scratch)>
      multiply;
  std::optional<Blocking> blocking;  // A better one, for a product that is alone in its step.
};

// Where the step allows it and the processor can, both operands are rounded to bfloat16. Otherwise, weights
// that float16 or bfloat16 holds exactly are widened as they are used, which changes no bit. Otherwise it is
// empty. `factor` has the data of the constant `inputs`, and its B is dense.
Result<std::optional<NarrowProduct>> narrow_product(const Binding& binding,
                                                    std::initializer_list<size_t> inputs,
                                                    const ConstantFactor& factor, const Blocking& blocking);

}  // namespace cuelight::cpu
