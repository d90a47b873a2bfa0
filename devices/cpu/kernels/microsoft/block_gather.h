#pragma once

#include "cuelight/devices/cpu/kernel.h"

namespace cuelight::cpu {

// GatherBlockQuantized.
Result<Kernel> make_block_gather(const Binding& binding);

}  // namespace cuelight::cpu
