#pragma once

#include "cuelight/devices/cpu/kernels/matrix/strided_matrix.h"

// The arithmetic of softmax and layer normalization. Everywhere, `from` may be `to`.

namespace cuelight::cpu {

// gain * softmax(scale * x + mask), rounded after each operation as separate operators would be.
struct Softmax {
  bool logarithm = false;
  float scale = 1;
  Strided<const float> mask{nullptr, 0, 0};  // May be null. Its column stride is 0 or 1.
  float gain = 1;                            // A power of two. A logarithm has none.
};

// Along each row.
void softmax_rows(const Softmax& softmax, Rows<const float> from, Rows<float> to, int64_t rows,
                  int64_t columns);

// Down each column, of at most kSoftmaxColumns.
constexpr int64_t kSoftmaxColumns = 64;
void softmax_columns(bool logarithm, Rows<const float> from, Rows<float> to, int64_t rows, int64_t columns);

// Returns whether all results are finite.
bool scale_rows(float factor, Rows<const float> from, Rows<float> to, int64_t rows, int64_t columns);

struct RowStatistics {
  float mean, inverse_deviation;
};

// (x - mean) / sqrt(variance + epsilon) * scale + bias, where the last two may be null. Unless it `centres`,
// the mean is taken to be 0.
RowStatistics layer_norm_row(const float* from, const float* scale, const float* bias, float epsilon,
                             float* to, int64_t size, bool centres = true);

}  // namespace cuelight::cpu
