#pragma once

#include "cuelight/devices/cpu/kernel.h"
#include "cuelight/devices/cpu/kernels/quantized/integer_gemm.h"
#include "cuelight/devices/cpu/kernels/quantized/sum_blocks.h"
#include "cuelight/runtime/ops/quantized/matmul_conv.h"

// What the four integer operators share. B's zero points come off the sums:
// (a - za)(b - zb) = (a - za) b - (a - za) zb.

namespace cuelight::cpu {

// A scale, a zero point or a bias: an element for each row or column of each matrix, or fewer that repeat.
struct ProductParameter {
  std::optional<size_t> input;
  Shape strides;  // As from parameter_strides().
};

// A batch of products of [rows, depth] and [depth, columns].
struct IntegerProduct {
  IntegerProduct(const Binding& binding, Shape batch, int64_t rows, int64_t depth, int64_t columns);

  IntegerInputs at;
  IntegerRange a_range, b_range, y_range;
  Shape batch;
  int64_t rows, depth, columns;
  ProductParameter a_scale, a_zero, b_scale, b_zero, bias;
  bool has_centred_b = false;   // Its zero points are known to be what packing takes off.
  bool has_float_bias = false;  // Only the step of a fused float node has.

  // What is fused after a MatMulInteger.
  struct Floats {
    bool scales_each, has_bias, has_residual;
    Activation activation;
  };
  std::optional<Floats> floats;

  // B's matrices follow each other. See pack_integers() for `taps`.
  Shape b_matrix_strides;  // Over the batch axes, in matrices.
  int64_t b_row_stride = 0, b_column_stride = 0, taps = 1;
  int64_t y_matrix_stride = 0, y_row_stride = 0;

  // Gives rows of A as copy_as_unsigned() writes them: in `to`, or in the input if they are whole quads
  // there.
  using ReadRows = std::function<Rows<const uint8_t>(const IntegerProduct&, const Slice&, int64_t matrix,
                                                     int64_t row, int64_t count, Rows<uint8_t> to)>;

  int32_t a_zero_at(const Slice& slice, int64_t matrix, int64_t row) const;
  int32_t b_zero_at(const Slice& slice, int64_t matrix, int64_t column) const;
  // Gives the bias of some columns to `sums`. `room` has four bytes for each.
  void read_bias(const Slice& slice, int64_t matrix, int64_t column, int64_t count, std::byte* room,
                 SumBlock& sums) const;
  // What takes the sums of one row to the output's scale.
  void read_factors(const Slice& slice, int64_t matrix, int64_t row, int64_t column, int64_t count,
                    float* to) const;
  // Writes them as the output's type, from its element `offset` on. `factors` are those of read_factors().
  void write(const Slice& slice, const SumBlock& sums, const float* factors, int64_t offset) const;
};

Result<Kernel> integer_product_kernel(const Binding& binding, IntegerProduct product,
                                      IntegerProduct::ReadRows read_rows);

}  // namespace cuelight::cpu
