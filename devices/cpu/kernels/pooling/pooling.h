#pragma once

#include "cuelight/devices/cpu/kernel.h"
#include "cuelight/devices/cpu/kernels/common/patch.h"

namespace cuelight::cpu {

enum class Pool : uint8_t { kMax, kMean, kMeanWithPadding, kNorm };

// Calls visit(input pixel) for each tap, with stop points if they are many.
template <class Visit>
void for_each_pixel(const Patch& patch, Visit visit) {
  if (patch.taps() <= kWorkPerStopCheck)
    return patch.for_each_tap([&](int64_t pixel, int64_t) { visit(pixel); });
  patch.for_each_row([&](int64_t pixel, int64_t, int64_t taps) {
    stop_point(taps);
    for_each_index(taps, [&](int64_t tap) { visit(pixel + tap * patch.step()); });
  });
}

// For what the vectorised kernels do not take: other types than float32, norms, and the Indices output.
Kernel generic_pool_kernel(const Binding& binding, const Window& window, Pool pool);

}  // namespace cuelight::cpu
