#pragma once

#include "cuelight/devices/cpu/kernel.h"
#include "cuelight/devices/cpu/kernels/matrix/gemm.h"
#include "cuelight/devices/cpu/kernels/matrix/strided_matrix.h"

namespace cuelight::cpu {

// A constant B of the product in gemm.h, for steps that may round both operands to bfloat16. The sums are
// float32.
class Bfloat16Weights {
 public:
  // Whether the step allows it, and the processor has the instructions.
  static bool suit(const Binding& binding, int64_t depth);
  // `b` and `column_scale`, which may be null, are the data of the constant `inputs`.
  static Result<Bfloat16Weights> pack(const Binding& binding, std::initializer_list<size_t> inputs,
                                      Strided<const float> b, int64_t depth, int64_t columns,
                                      const float* column_scale);

  size_t scratch_bytes(int64_t rows) const;
  // `a`, `c` and `epilogue` are those of the block.
  void multiply(Rows<const float> a, const Blocking::Block& block, Rows<float> c, const Epilogue& epilogue,
                std::byte* scratch) const;

 private:
  int64_t depth_ = 0;
  PackedWeights packed_;
};

}  // namespace cuelight::cpu
