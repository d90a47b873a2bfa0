#pragma once

#include <cstdint>

// The transforms of Winograd's F(m x m, 3 x 3), for m of 2 or 4. A tile of m x m outputs comes from
// (m + 2) x (m + 2) inputs, and from as many products. All counts of channels are at least kLeastChannels.

namespace cuelight::cpu::winograd {

constexpr int64_t kLeastChannels = 16;  // The widest vector.
constexpr int kMostPoints = 36;
constexpr int kMostOutputs = 16;

// `pixels` has a pointer for each input, row by row. Point p goes to `to + p * stride`.
void transform_inputs(int m, const float* const* pixels, int64_t channels, float* to, int64_t stride);
// Likewise from the points to a pointer for each output. `wanted` has a bit for each output that matters.
// False if one of those may be wrong: it is small beside the tile's largest value, or that is out of range.
bool transform_products(int m, const float* from, int64_t stride, int64_t channels, float* const* pixels,
                        uint32_t wanted);
// From 9 weights, `weight_stride` apart, for each of `count` neighbours. It multiplies them by `scale`.
void transform_weights(int m, const float* weights, int64_t weight_stride, int64_t count, float scale,
                       float* to, int64_t stride);

}  // namespace cuelight::cpu::winograd
