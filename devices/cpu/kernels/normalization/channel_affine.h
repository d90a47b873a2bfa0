#pragma once

#include "cuelight/devices/cpu/kernel.h"

namespace cuelight::cpu {

// A BatchNormalization of float32 with given statistics, one for each channel.
Result<Kernel> make_batch_normalization(const Binding& binding);

}  // namespace cuelight::cpu
