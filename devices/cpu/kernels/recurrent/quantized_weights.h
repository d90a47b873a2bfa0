#pragma once

#include "cuelight/devices/cpu/kernel.h"
#include "cuelight/devices/cpu/kernels/quantized/integer_gemm.h"

namespace cuelight::cpu {

// The 8-bit B of products A B whose A is quantised as it comes.
struct QuantizedFactor {
  const int8_t* panels = nullptr;
  int64_t depth = 0, columns = 0;
  const float* scales = nullptr;  // These two have an element for each column.
  const int32_t* zeros = nullptr;
  uint8_t* spare = nullptr;  // For some rows of A.
  // If it is empty, each product quantises by the range of its own A, whose rows must then adjoin.
  std::optional<Quantization> a_quantization;

  // C = A B, or with `resume` C += A B.
  void times(Rows<const float> a, Rows<float> c, int64_t rows, bool resume) const;
};

// The matrices of a DynamicQuantizeLSTM's W or R, packed: ahead of the runs if they are constant, else by
// each slice. Its members are those of GateWeights.
class QuantizedGateWeights {
 public:
  using Packed = QuantizedFactor;

  QuantizedGateWeights(size_t input, int64_t columns, int64_t apart, int64_t depth);

  Status pack_constant(const Binding& binding, int64_t directions);
  int64_t scratch_elements() const;
  std::array<QuantizedFactor, 2> factors(const Slice& slice, int64_t direction, float* scratch) const;

 private:
  int64_t panel_bytes() const;
  void pack(const uint8_t* weights, int64_t direction, int8_t* to) const;

  size_t input_, scale_input_;  // The zero points follow the scales.
  int64_t columns_, depth_;
  IntegerRange range_;
  bool scales_each_ = false, zeros_each_ = false;
  PackedWeights packed_;
};

}  // namespace cuelight::cpu
