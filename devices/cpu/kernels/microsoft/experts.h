#pragma once

#include "cuelight/devices/cpu/kernel.h"

namespace cuelight::cpu {

void add_expert_kernels(Kernels& kernels);

}  // namespace cuelight::cpu
