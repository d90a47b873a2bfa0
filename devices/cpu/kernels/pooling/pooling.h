#pragma once

#include "cuelight/devices/cpu/kernel.h"
#include "cuelight/runtime/ops/common/window.h"

// The pooling family's kernels that have files of their own.

namespace cuelight::cpu {

enum class Pool : uint8_t { kMax, kMean, kMeanWithPadding, kNorm };

// For what the vectorised kernels do not take: other types than float32, norms, and the Indices output.
Kernel generic_pool_kernel(const Binding& binding, const Window& window, Pool pool);
Result<Kernel> make_lrn(const Binding& binding);
Result<Kernel> make_batch_normalization(const Binding& binding);
Result<Kernel> make_channel_affine(const Binding& binding);

}  // namespace cuelight::cpu
