#pragma once

#include "cuelight/devices/cpu/kernel.h"
#include "cuelight/runtime/ops/convolution/conv_transpose.h"

namespace cuelight::cpu {

// A ConvTranspose step. Its weights are [groups, channels, filters, taps].
struct TransposedConvolution {
  Window window;  // From the step's output to its input.
  int64_t images, groups;
  int64_t channels, filters;  // Of one group.
  bool has_bias;
};

// The first window along `axis` that does not end before the element `index`.
inline int64_t first_reaching(const WindowAxis& axis, int64_t index) {
  return ceil_div(std::max<int64_t>(index + axis.pad_begin + 1 - axis.extent(), 0), axis.stride);
}

// As float32 matrix products, for one channel or more.
Result<Kernel> make_transposed_product(const Binding& binding, const TransposedConvolution& conv);
// Likewise, for constant weights and a convolution that suits it.
bool suits_scatter(const TransposedConvolution& conv);
Result<Kernel> make_transposed_scatter(const Binding& binding, const TransposedConvolution& conv);

}  // namespace cuelight::cpu
